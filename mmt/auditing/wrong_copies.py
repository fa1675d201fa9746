"""Write shuffled copies of a test set's images, for `mmt audit --write-wrong`.

The user translates with each copy in their own toolkit, and brings the outputs back as `--wrong`. A
model that uses its images does worse with them. A copy is a *derangement*: an order in which no
line keeps its own image.
"""

from pathlib import Path

import numpy as np

from mmt.data.cache import BAD_ARRAY, new_array
from mmt.data.names import image_name
from mmt.data.text import read_aligned
from mmt.errors import InputError
from mmt.scoring.split_scores import wrong_images
from mmt.support.files import replacing, write_text
from mmt.support.randomness import stream
from mmt.vision.banks import Bank, derangement
from mmt.vision.same_images import names_by_content

SEED = 1  # so that the copies are those that an audit draws by default


def write_wrong_copies(
    folder: Path, image_list: Path | None, features: Path | None, shuffles: int
) -> list[Path]:
    """Write each shuffle of the list and of the features into a subfolder, and list the files.

    Lines that share an image are all given the same other one.
    """
    if not (image_list or features):
        raise InputError("--write-wrong needs --image-list, --features or both.")
    lines = read_aligned([image_list])[0] if image_list else []
    rows = _open_features(features) if features else None
    if lines and rows is not None and len(lines) != len(rows):
        raise InputError(f"{image_list} has {len(lines)} lines, but {features} {len(rows)} rows.")
    names = _image_names(lines, rows)

    written = []
    for shuffle in range(shuffles):
        order = derangement(names, stream(SEED, "audit", shuffle))
        subfolder = folder / wrong_images(shuffle)
        if image_list:
            path = subfolder / image_list.name.removesuffix(".gz")
            write_text(path, "".join(f"{lines[row]}\n" for row in order))
            written.append(path)
        if features and rows is not None:
            path = subfolder / features.name
            _write_rows(path, rows, order)
            written.append(path)
    return written


def _open_features(path: Path) -> np.ndarray:
    """Map a `.npy` file into memory in its own type, which the other toolkit expects back."""
    try:
        rows = np.lib.format.open_memmap(path, mode="r")
    except BAD_ARRAY:
        raise InputError(f"{path} is no whole .npy file of numbers.") from None
    if rows.ndim < 2 or rows.dtype.kind not in "fiu" or not rows.size:
        raise InputError(f"{path} needs a row of numbers for each line, but is {rows.shape}.")
    return rows


def _image_names(lines: list[str], rows: np.ndarray | None) -> list[str]:
    """Name each line's image, so that lines with the same name or the same features share one."""
    names = [image_name(line) for line in lines]
    if rows is None:
        return names
    if not names:
        names = [str(row) for row in range(len(rows))]
    return names_by_content(names, Bank.of(rows).row_hashes())


def _write_rows(path: Path, rows: np.ndarray, order: np.ndarray) -> None:
    """Copy the rows in this order, one at a time, since they may not fit into memory."""
    with replacing(path) as temporary:
        shuffled_rows = new_array(temporary, rows.dtype, rows.shape)
        for new_row, row in enumerate(order):
            shuffled_rows[new_row] = rows[row]
        shuffled_rows.flush()
