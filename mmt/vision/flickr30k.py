"""Downloads the photos of Flickr30k, which Multi30k's train, val and Test2016 describe.

`mmt fetch` calls this, and so does `mmt-grid` when it finds that the photos are missing. The terms
of the photos allow only non-commercial use, so nothing is downloaded until the user has agreed.
"""

from collections.abc import Callable
from pathlib import Path

from mmt.data.readers.download import fetch_multi30k, multi30k_folder
from mmt.data.text import read_lines
from mmt.errors import InputError
from mmt.support import hub, transfer
from mmt.support.console import disk_size, say
from mmt.support.files import free_bytes
from mmt.support.locks import locked
from mmt.vision.photo_sources import PhotoSource

DATA_SET = "nlphuji/flickr30k"
COMMIT = "2b239befc81b6e3f035ce6bd52f5f4d60f5625f7"
ARCHIVE = "flickr30k-images.zip"  # a data folder finds its photos under this name
PICTURED_SPLITS = ("train", "val", "test_2016_flickr")

PHOTO_COUNT = 31_014  # in those splits
POOLED_BYTES = PHOTO_COUNT * 2048 * 4  # ResNet-50's features, in float32
REGION_BYTES = PHOTO_COUNT * 49 * 2048 * 2  # its regions, in float16

TERMS = f"""\
Multi30k (Elliott et al. 2016) translates the captions of Flickr30k (Young et al. 2014).
Both may be used only for non-commercial research and education. The photos belong to their
Flickr authors, so do not pass them on. They come from a third party's copy, the Hugging Face
data set {DATA_SET}."""


def lacks_photos(root: Path) -> bool:
    """Return whether a data folder is the downloaded Multi30k, still without its photos.

    Only then can `mmt-grid` offer to download the photos.
    """
    return root.resolve() == multi30k_folder().resolve() and not (root / ARCHIVE).exists()


def fetch_with_photos(agrees: Callable[[], bool]) -> bool:
    """Download Multi30k's text and photos into the cache, and return whether they are there.

    `agrees` is called once the terms and the size have been shown. If it returns False, so does
    this function, and nothing is downloaded.
    """
    root = multi30k_folder()
    archive = root / ARCHIVE
    with locked(root.with_suffix(".lock"), "Waiting for another process that downloads the photos"):
        if archive.exists():
            fetch_multi30k()
        else:
            remote = hub.large_dataset_file(DATA_SET, COMMIT, ARCHIVE)
            say(TERMS)
            _check_room(root, transfer.bytes_left(remote, archive))
            if not agrees():
                return False
            fetch_multi30k()
            transfer.download(remote, archive)
        _check_names(root)
    return True


def _check_room(root: Path, download_bytes: int) -> None:
    """Say what the photos and their features take, and refuse a disk that has no room for them."""
    free = free_bytes(root)
    say(
        f"The download is {disk_size(download_bytes)}, into {root}. The photos' features will "
        f"take {disk_size(POOLED_BYTES)} more, and {disk_size(REGION_BYTES)} for a model that "
        f"reads regions. That disk has {disk_size(free)} free."
    )
    needed = download_bytes + POOLED_BYTES
    if free < needed:
        raise InputError(
            f"The disk is too small: it needs at least {disk_size(needed)}. Make room, or set "
            "MMT_CACHE to a folder on a larger disk."
        )


def _check_names(root: Path) -> None:
    """Refuse an archive that cannot be opened, or lacks a photo that Multi30k lists."""
    archive = root / ARCHIVE
    remedy = "Remove that file, and run the same command again."
    names = []
    for split in PICTURED_SPLITS:
        names += read_lines(root / "data/task1/image_splits" / f"{split}.txt")
    photo_source = PhotoSource.at([archive])
    try:
        missing = [name for name in names if not photo_source.find(name)]
    except InputError as error:
        raise InputError(f"{error}. {remedy}") from None
    if missing:
        raise InputError(
            f"{archive} lacks {len(missing):,} of Multi30k's photos, such as {missing[0]}. {remedy}"
        )
