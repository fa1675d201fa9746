"""Multi30k's text, fetched once into the user's cache and checked against known hashes."""

import os
from pathlib import Path

from mmt.errors import InputError
from mmt.support.console import say, track
from mmt.support.files import cache_folder

COMMIT = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
URL = f"https://raw.githubusercontent.com/multi30k/dataset/{COMMIT}/"
CHECKSUMS = Path(__file__).with_name("multi30k.txt")


def fetch_multi30k(checksums: Path = CHECKSUMS) -> Path:
    """`MMT_MULTI30K_URL` names a mirror."""
    import pooch

    root = cache_folder() / f"multi30k-{COMMIT[:7]}"
    url = os.environ.get("MMT_MULTI30K_URL", URL).rstrip("/") + "/"
    files = pooch.create(root, url)
    files.load_registry(checksums)
    pooch.get_logger().setLevel("ERROR")
    if not root.exists():
        say(f"Downloading Multi30k's text (for non-commercial research) to {root}")
    for name in track(list(files.registry), "Downloading"):
        try:
            files.fetch(name)
        except (OSError, ValueError) as error:
            differs = isinstance(error, ValueError) and "hash" in str(error)
            cause = "its checksum differs from the pinned one" if differs else type(error).__name__
            raise InputError(
                f"Cannot download {url}{name}: {cause}. Pass --data with a local copy of "
                "github.com/multi30k/dataset."
            ) from None
    return root
