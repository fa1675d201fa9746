"""The command `mmt fetch`, which downloads a corpus's photos once the user agrees to its terms."""

from typing import Annotated

from typer import Argument, Exit, Option

from mmt.errors import InputError, unknown
from mmt.support.console import confirm, is_interactive, say

CORPORA = ["multi30k"]
INTERRUPTED_STATUS = 130  # what a shell reports for Ctrl-C


def fetch(
    corpus: Annotated[str, Argument(help="The corpus to download: multi30k.")],
    yes: Annotated[
        bool, Option("--yes", "-y", help="Agree to the corpus's terms without being asked.")
    ] = False,
) -> None:
    """Download a corpus with its photos. Run it again to resume."""
    if corpus.lower() not in CORPORA:
        raise unknown("corpus", corpus, CORPORA)

    from mmt.data.readers.download import multi30k_folder
    from mmt.vision.flickr30k import fetch_with_photos

    def agrees() -> bool:
        """Say whether the user agrees to the terms, which have just been shown."""
        if yes:
            return True
        if not is_interactive():
            raise InputError("There is no terminal to ask on. Pass --yes to agree to these terms.")
        return confirm("Do you agree to these terms, and want to download it?")

    try:
        is_fetched = fetch_with_photos(agrees)
    except KeyboardInterrupt:
        say("Stopped. Run the same command to go on from what has arrived.")
        raise Exit(INTERRUPTED_STATUS) from None
    if not is_fetched:
        say("Nothing was downloaded.")
        raise Exit(1)
    say(
        "Multi30k is ready, and commands read it unless --data or MMT_DATA names another folder. "
        "Of its test sets, only Test2016 has photos."
    )
    print(multi30k_folder())
