"""Finds the sentences of a validation or test set that a model meets before it is scored on them.

A model can recall such a sentence instead of translating it. So it is left out of the verdict,
which is the conclusion on whether a model gains from its image. `trial.inputs` refuses a corpus
that has too many such sentences. A row is the number of a line in its split, counted from 0.
"""

from dataclasses import replace

from mmt.data.split import Split

# The share of a split's sentence pairs that may be repeats. Short captions repeat by chance: in
# Hindi Visual Genome, 13% do.
MOST_OVERLAP = 0.25
FULL_STOPS = ".。।"  # Latin, Chinese and Indic


def repeated_pairs(split: Split, other: Split) -> list[int]:
    """Return the rows of `split` that `other` has too, with the same translation."""
    other_pairs = set(zip(other.source, other.target or [], strict=False))
    pairs = zip(split.source, split.target or [], strict=False)
    return [row for row, pair in enumerate(pairs) if pair in other_pairs]


def is_too_many(rows: list[int], split: Split) -> bool:
    """Say whether these repeated rows are more of the split than short captions would explain."""
    return len(rows) > MOST_OVERLAP * len(split)


def copied_from_validation(split: Split, splits: dict[str, Split]) -> list[int]:
    """Return the rows that a test set shares with validation, if it is largely that set.

    Models are chosen by their validation scores, so such a test set would flatter them. A few
    shared sentences cannot sway that choice, so the result is then empty.
    """
    if split.name == "val" or "val" not in splits:
        return []
    rows = repeated_pairs(split, splits["val"])
    return rows if is_too_many(rows, split) else []


def with_seen_rows(splits: dict[str, Split]) -> dict[str, Split]:
    """Return the splits, each with the rows that no verdict may rest on as its `seen_rows`.

    Those are the lines whose source is in training, whatever their translation. If only lines with
    the same translation were left out, the repeats that remained would be just those on which
    memory misleads a text-only model. A test set that is largely the validation set also loses the
    lines that the two share. Without a training split, nothing is marked.
    """
    if "train" not in splits:
        return splits
    training_sources = {_comparable(sentence) for sentence in splits["train"].source}

    marked_splits = dict(splits)
    for name, split in splits.items():
        if name == "train":
            continue
        seen_rows = set(copied_from_validation(split, splits))
        for row, sentence in enumerate(split.source):
            if _comparable(sentence) in training_sources:
                seen_rows.add(row)
        marked_splits[name] = replace(split, seen_rows=sorted(seen_rows))
    return marked_splits


def _comparable(sentence: str) -> str:
    """Return the sentence without its case, spaces and final stop, so that near copies match."""
    without_spaces = "".join(sentence.lower().split())
    return without_spaces.rstrip(FULL_STOPS)
