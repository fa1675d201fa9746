"""Ways to train, by the name that the `objective` key takes. Each is a list of stages."""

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
    return _LOOKUP.of(config).kind(config)


def stages_of(config: Config) -> list[Stage]:
    objective = objective_of(config)
    own = objective.stages()
    first: list[Stage] = [Likelihood(config)] if objective.after_mle else []
    if not (isinstance(own, list) and first + own and all(isinstance(s, Stage) for s in own)):
        raise unexpected(objective, "stages", "a list of stages, as [MyStage(self.config)]", own)
    return first + own
