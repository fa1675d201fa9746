"""Recognises the tables of the Hindi, Bengali and Malayalam Visual Genome corpora.

They have no header. Each row holds an image's id, a box in that image, an English caption of the
box, and its translation.

`columns.open_table` calls these functions, so that such files need no `corpus.yaml`.
"""

import re

from mmt.data.readers.table_files import NumberedRows

COLUMNS = ["image", "x", "y", "width", "height", "en"]  # and last the other language
COLUMN_COUNT = len(COLUMNS) + 1
BOX_CELLS = slice(1, 5)
HEIGHT = COLUMNS.index("height")
ENGLISH = COLUMNS.index("en")
TRANSLATION = len(COLUMNS)
LEAST_BOX_NUMBERS = 3  # and not all four, since the height may have run into the caption
NUMBER = re.compile(r"-?\d+(\.\d+)?")
HEIGHT_AND_CAPTION = re.compile(r"(\d+)([^\W\d].*)")


def is_visual_genome(rows: NumberedRows) -> bool:
    """Say whether a table's first row has seven cells, with a box after the first."""
    if not rows:
        return False
    _, cells = rows[0]
    has_further_cells = any(cell.strip() for cell in cells[COLUMN_COUNT:])
    if len(cells) < COLUMN_COUNT or has_further_cells:
        return False
    numbers = [cell for cell in cells[BOX_CELLS] if NUMBER.fullmatch(cell.strip())]
    return len(numbers) >= LEAST_BOX_NUMBERS


def restore_missing_tabs(rows: NumberedRows) -> list[int]:
    """Repair rows in place, and return the numbers of the lines that were repaired.

    The Hindi release has rows that lack the tab between the height and the English caption. They
    repeat the translation in the caption's cell.
    """
    repaired_lines = []
    for line_number, cells in rows:
        if len(cells) < COLUMN_COUNT:
            continue
        match = HEIGHT_AND_CAPTION.fullmatch(cells[HEIGHT])
        if match and cells[ENGLISH].strip() == cells[TRANSLATION].strip():
            cells[HEIGHT] = match[1]
            cells[ENGLISH] = match[2]
            repaired_lines.append(line_number)
    return repaired_lines
