"""A paper's table of sample translations."""

from html import unescape

from grid.report.exhibits.casting import Cast
from grid.report.exhibits.described import Samples
from grid.report.exhibits.sheets import OURS, Box, Row, Sheet
from grid.report.published import SENTENCES, corpus_of


def sheet(table: Samples, cast: Cast) -> Sheet | None:
    parts = [(row.label, part) for row in table.rows if (part := cast.part(row.system, table.pair))]
    if not parts:
        return None
    split = cast.plan.data.splits(table.pair)[table.split]
    texts = {"Source": split.source, "Reference": list(split.references)}
    texts |= {label: part.system.folders[0].translations(table.split) for label, part in parts}
    is_whole = len(split) == SENTENCES[table.corpus][table.split]
    if is_whole and corpus_of(cast.plan, table.pair) == table.corpus:
        lines, chosen = table.lines, f"These are the sentences that {table.paper} shows."
    else:
        lines, chosen = (
            [*range(1, len(split) + 1)][: len(table.lines)],
            "These are the first lines.",
        )
    rows = [
        Row(f"Line {line} of {table.split}", label, OURS, [Box(unescape(text[line - 1]))])
        for line in lines
        for label, text in texts.items()
        if len(text) == len(split)
    ]
    caption = " ".join([table.caption, chosen, *cast.notes(parts)])
    return Sheet(table.title, caption, "system", [("", "sentence")], rows, is_prose=True)
