"""An objective is a list of stages, which one trainer runs in turn."""

from mmt.config import Config
from mmt.objectives.a2c import CriticWarmUp, Joint
from mmt.objectives.base import Stage
from mmt.objectives.mle import Likelihood


def stages_of(config: Config) -> list[Stage]:
    stages: list[Stage] = [Likelihood(config)]
    if config.reinforcement is not None:
        if config.reinforcement.critic_epochs:
            stages.append(CriticWarmUp(config))
        stages.append(Joint(config))
    return stages
