"""The record of the latest release's files, by which the package knows that it is unedited.

`python -m mmt.store.release` writes it. Results that an earlier release stored are reused as long
as the files behind them match this record. So whoever writes it vouches that today's code would
give those results too, and it is a maintainer's last step before a release. See docs/reuse.md.
"""

from collections.abc import Mapping
from functools import cache

from mmt.store.source_files import PACKAGE, RELEASE_RECORD, code_hashes
from mmt.support.files import write_text

RECORD = PACKAGE.parent / RELEASE_RECORD


@cache
def released_hashes() -> dict[str, str]:
    """Return the hash that each file had in the release, or {} if there is no record."""
    if not RECORD.exists():
        return {}
    hashes = {}
    for line in RECORD.read_text(encoding="utf-8").splitlines():
        file_hash, _, name = line.partition(" ")
        hashes[name] = file_hash
    return hashes


def edited_files(code: Mapping[str, str]) -> list[str]:
    """List those of these files whose hash is not the release's.

    `code` maps files to their hashes. Work that a release stored is valid only for unedited files.
    """
    released = released_hashes()
    return [name for name, file_hash in code.items() if released.get(name) != file_hash]


def write_record() -> None:
    """Write each source file's hash to the record, which declares today's code to be a release."""
    lines = [f"{file_hash} {name}\n" for name, file_hash in code_hashes().items()]
    write_text(RECORD, "".join(lines))
    print(f"Recorded {len(lines)} files in {RECORD}")


if __name__ == "__main__":
    write_record()
