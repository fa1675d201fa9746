"""The ways to train, under the names that the setting `objective` takes.

An *objective* is a list of *stages*, each of which is a run of epochs with one loss. A *trial*,
which is one run of one model, trains the stages of `stages_of` in turn, and makes its id from them.
A *plug-in* is an objective that a user wrote.
"""

from mmt.config import Config
from mmt.objectives.a2c import A2C, CriticWarmUp, Joint
from mmt.objectives.base import Objective, Stage
from mmt.objectives.mle import Likelihood, Mle
from mmt.plugins.blame import unexpected
from mmt.plugins.lookup import Lookup

__all__ = ["A2C", "OBJECTIVES", "CriticWarmUp", "Joint", "Likelihood", "Objective", "Stage"]

OBJECTIVES: dict[str, type[Objective]] = {"mle": Mle, "a2c": A2C}
_LOOKUP: Lookup[Objective] = Lookup("objective", Objective, OBJECTIVES)
find_objective = _LOOKUP.find


def objective_of(config: Config) -> Objective:
    """Build the objective that a config names, whether it is ours or a plug-in."""
    return _LOOKUP.of(config).kind(config)


def stages_of(config: Config) -> list[Stage]:
    """List a trial's stages in order: likelihood training, if wanted, and then its objective's."""
    objective = objective_of(config)
    own_stages = objective.stages()
    first_stages: list[Stage] = [Likelihood(config)] if objective.after_mle else []

    # A plug-in may return anything, and is told what was expected of it.
    are_stages = isinstance(own_stages, list) and all(
        isinstance(stage, Stage) for stage in own_stages
    )
    if not are_stages or not (first_stages or own_stages):
        expected = "a list of stages, as [MyStage(self.config)]"
        raise unexpected(objective, "stages", expected, own_stages)
    return first_stages + own_stages
