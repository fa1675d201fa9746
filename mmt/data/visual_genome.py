"""Hindi Visual Genome and its kin: seven columns with no header, for a box in a photo."""

import re

from mmt.data.tables import Rows

COLUMNS = ["image", "x", "y", "width", "height", "en"]  # and last the other language
WIDTH = len(COLUMNS) + 1


def is_visual_genome(rows: Rows) -> bool:
    cells = rows[0][1] if rows else []
    numbers = sum(bool(re.fullmatch(r"-?\d+(\.\d+)?", cell.strip())) for cell in cells[1:5])
    return len(cells) >= WIDTH and not "".join(cells[WIDTH:]).strip() and numbers >= 3


def mend(rows: Rows) -> list[int]:
    """The Hindi release has rows that lack the tab after the height, and repeat the translation.

    Returns the lines that were put right.
    """
    mended = []
    for number, cells in rows:
        match = len(cells) >= WIDTH and re.fullmatch(r"(\d+)([^\W\d].*)", cells[4])
        if match and cells[5].strip() == cells[6].strip():
            cells[4:6] = match.groups()
            mended.append(number)
    return mended
