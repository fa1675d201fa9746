"""The options that several commands of `mmt` have, declared once as annotated types."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

Features = Annotated[Path | None, Option(help="A .npy file with a row for each line.")]
Objects = Annotated[
    Path | None, Option(help="The -objects.npy file, for a model that reads detected objects.")
]
Photos = Annotated[Path | None, Option("--images", help="A folder, zip or tar of photos.")]
Weights = Annotated[
    str | None, Option(help="For --images, if the model does not know its features' weights.")
]
AnyFeatures = Annotated[
    bool, Option("--any-features", help="Take features from other weights, or in another order.")
]
TrustCode = Annotated[bool, Option("--trust-code", help="Run the code that the model brings.")]
Lowercase = Annotated[bool, Option("--lowercase", help="Ignore case.")]
Normalize = Annotated[
    bool,
    Option(help="Give outputs the references' case, tokens and escapes."),
]
Extract = Annotated[
    str | None,
    Option(
        metavar="FIELD|PATTERN",
        help="Where the translation is in each output: a field of JSON, or a pattern's one group.",
    ),
]
ExtractRef = Annotated[
    str | None, Option(metavar="FIELD|PATTERN", help="As --extract, for the files of --ref.")
]
AsIs = Annotated[
    bool, Option("--as-is", help="Score the text even if most lines carry more than a translation.")
]
Source = Annotated[Path | None, Option(help="The source sentences, for COMET and the like.")]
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
