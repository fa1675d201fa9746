"""From a value of the `fusion` key to its class."""

from mmt.fusions import FUSIONS, Fusion
from mmt.plugins.lookup import Lookup

_LOOKUP: Lookup[Fusion] = Lookup("fusion", Fusion, FUSIONS)
find_fusion, fusion_of = _LOOKUP.find, _LOOKUP.of
