from mmt.config import Options, Rate, key
from mmt.fusions import FUSIONS


class ScaledOptions(Options):
    image_scale: Rate = key(1, "What the features are multiplied by.")


class Scaled(FUSIONS["balanced"]):
    options = ScaledOptions

    def __init__(self, options, *widths):
        super().__init__(options, *widths)
        self.project.weight.data *= options.image_scale
