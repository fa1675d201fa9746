"""Processor time and peak memory of reading Parquet and archives, as the data grows tenfold.

python benchmarks/reading.py MULTI30K PHOTOS
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from itertools import cycle, islice
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from mmt.data.corpus import Corpus
from mmt.data.manifest import Manifest
from mmt.vision.archives import InTables
from mmt.vision.photo_sources import PhotoSource

Pairs = list[tuple[str, str]]
SCALES = (1, 3, 10)
PHOTOS = 1000  # at scale 1
ARCHIVES = ("images.zip", "images.tar", "images.tar.gz")


def write_parquet(root: Path, pairs: Pairs, photos: dict[str, bytes]) -> None:
    """As one group of rows, which is the hardest on memory."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns: dict[str, list] = {"translation": [{"en": en, "de": de} for en, de in pairs]}
    if photos:
        columns["image"] = [{"bytes": data, "path": name} for name, data in photos.items()]
    pq.write_table(pa.table(columns), root / "train.parquet", row_group_size=len(pairs))
    pq.write_table(pa.table(columns).slice(0, 1), root / "val.parquet")


def write_archive(path: Path, pairs: Pairs, photos: dict[str, bytes]) -> None:
    lines = [f"{name}\t{en}\t{de}\n" for name, (en, de) in zip(photos, pairs, strict=True)]
    for split, rows in {"train": lines, "val": lines[:1]}.items():
        path.with_name(f"{split}.tsv").write_text("image\ten\tde\n" + "".join(rows), "utf-8")
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, data in photos.items():
                zipped.writestr(f"photos/{name}", data)
        return
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in reversed(photos.items()):  # not in the order of the lines
            entry = tarfile.TarInfo(f"photos/{name}")
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))


def peak_megabytes() -> float:
    """Linux's own count, since `getrusage` would include the parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def read(root: Path) -> None:
    """The training text, and each line's photo. Imports are not counted."""
    import pyarrow.parquet  # noqa: F401

    started, before = time.process_time(), peak_megabytes()
    corpus = Corpus(root, "en-de", Manifest())
    train, size = corpus.read("train"), 0
    if train.images:
        archives = list(root.glob("images.*"))
        album = (
            PhotoSource.at(archives)
            if archives
            else PhotoSource([InTables(corpus.tables.embedded)])
        )
        size = sum(len(photo.read_bytes()) for photo in album.photos(train.images))
    seconds, memory = time.process_time() - started, peak_megabytes() - before
    print(f"{len(train):,} lines, {size / 1e6:.0f} MB of photos: {seconds:.2f} s, {memory:.0f} MB")


def main(multi30k: Path, folder: Path) -> None:
    train = Corpus(multi30k, "en-de", Manifest()).read("train")
    pairs = list(zip(train.source, train.target or [], strict=True))
    real = [path.read_bytes() for path in sorted(folder.glob("*.jpg"))]
    for kind, scale in ((k, s) for k in ("text", "parquet", *ARCHIVES) for s in SCALES):
        # Each copy differs, or Parquet would store it only once.
        repeated = enumerate(islice(cycle(real), PHOTOS * scale))
        photos = {f"{n}.jpg": data + str(n).encode() for n, data in repeated}
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            if kind == "text":
                text = [(f"{n} {en}", f"{n} {de}") for n in range(scale) for en, de in pairs]
                write_parquet(root, text, {})
            elif kind == "parquet":
                write_parquet(root, pairs[: len(photos)], photos)
            else:
                write_archive(root / kind, pairs[: len(photos)], photos)
            print(f"{kind:<14}", end="", flush=True)
            cache = {"MMT_CACHE": str(root / ".cache")}
            subprocess.run([sys.executable, __file__, root], env=os.environ | cache, check=True)


if __name__ == "__main__":
    places = list(map(Path, sys.argv[1:]))
    if len(places) not in (1, 2):
        sys.exit(__doc__)
    (read if len(places) == 1 else main)(*places)
