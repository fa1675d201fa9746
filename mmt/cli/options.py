"""The options that several commands of `mmt` have, declared once as annotated types."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

Features = Annotated[
    Path | None, Option(help="A .npy file of image features, with a row for each sentence.")
]
Objects = Annotated[
    Path | None,
    Option(help="The file that ends in -objects.npy, for a model that reads detected objects."),
]
Photos = Annotated[
    Path | None, Option("--images", help="The folder, zip file or tar file that holds the photos.")
]
Weights = Annotated[
    str | None,
    Option(
        help="The weights of the vision network that turns --images into features. Give this "
        "only if the model does not record them."
    ),
]
AnyFeatures = Annotated[
    bool,
    Option(
        "--any-features",
        help="Accept features even if they came from other weights than the model's, or are in "
        "another order than their image list.",
    ),
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Allow the model to run the code that comes with it.")
]
Lowercase = Annotated[bool, Option("--lowercase", help="Ignore case when scoring.")]
Normalize = Annotated[
    bool,
    Option(help="Before scoring, give the outputs the references' case, tokenisation and escapes."),
]
Extract = Annotated[
    str | None,
    Option(
        metavar="FIELD|PATTERN",
        help="Take the translation out of each output. Give the name of a JSON field, or a "
        "regular expression with one group.",
    ),
]
ExtractRef = Annotated[
    str | None,
    Option(metavar="FIELD|PATTERN", help="Do the same as --extract for the files of --ref."),
]
AsIs = Annotated[
    bool,
    Option(
        "--as-is",
        help="Score the outputs even if most lines hold other text beside the translation.",
    ),
]
Source = Annotated[
    Path | None, Option(help="The file of source sentences, which metrics such as COMET need.")
]
METRIC_NAMES = "bleu, sacrebleu, chrf, ter, meteor, comet, ambiguous:FILE, colors or FILE.py"
LISTS = (  # the options that take several files
    "--a",
    "--b",
    "--ref",
    "--right",
    "--wrong",
    "--text-only",
    "--noise",
    "--shuffled",
)
HoldsScores = Annotated[
    bool, Option("--scores", help="The files hold a score for each sentence, as COMET's do.")
]
LowerIsBetter = Annotated[
    bool, Option("--lower-is-better", help="With --scores: a lower score is the better one.")
]


class TakingLists(TyperCommand):
    """A command that reads `--a x y` as `--a x --a y`.

    Typer gives an option one value. With this, a shell pattern can name the files of all seeds.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Repeat a list's option before each further value, and then parse as usual."""
        expanded: list[str] = []
        for argument in args:
            # If the last argument was a value, the one before it is that value's option.
            last_option = expanded[-2] if len(expanded) >= 2 else ""
            if last_option in LISTS and not argument.startswith("-"):
                expanded.append(last_option)
            expanded.append(argument)
        return super().parse_args(ctx, expanded)
