"""Find the class that runs the system which an audit tests for its use of images.

The setting `audit` names the system. `AuditTrial` calls `audited_system`.
"""

from mmt.auditing.hub_model import VisionLanguageModel
from mmt.auditing.options import AuditConfig, HubModel, OwnModel, Program, Server
from mmt.auditing.own_model import SavedModel
from mmt.auditing.program import PythonFile
from mmt.auditing.server import ChatServer
from mmt.auditing.system import AuditedSystem

# By the class of its keys. Those are apart, in `options`, so that a report needs no torch.
SYSTEMS: dict[type, type[AuditedSystem]] = {
    OwnModel: SavedModel,
    Program: PythonFile,
    HubModel: VisionLanguageModel,
    Server: ChatServer,
}


def audited_system(config: AuditConfig) -> AuditedSystem:
    """Return the system that an audit is about. Nothing large is loaded yet."""
    return SYSTEMS[type(config.audit)](config)
