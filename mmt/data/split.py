"""Defines `Split`, which holds the sentences of one training, validation or test set.

`corpus.py` reads splits from a data folder, and nearly everything above it works on them. A *row*
is the number of a line in its split, counted from 0.

A *reference* is a human translation. A split's *form* is its case and its tokenisation, and *raw*
text is text as people write it. An *image list* is a file that names the image of each line. A
*contrastive set* is a test set that gives each ambiguous sentence twice, with two images that call
for different translations. A *trial* is one training run, whose id is a hash of its settings and
its data.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from mmt.data.names import first_rows, image_name, names_by_row
from mmt.data.references import References
from mmt.data.tokenizing import runs_together
from mmt.support.files import digest

Item = TypeVar("Item")


@dataclass(frozen=True)
class Split:
    """The sentences of a training, validation or test set, with the image of each."""

    name: str
    source: list[str]
    # The first reference of each line. It is None for a test set without references.
    target: list[str] | None
    # The lines of the split's image list, if it has one.
    images: list[str] | None
    # Each line's row, from 0, in a file of features that serves all splits.
    rows: list[int] | None = None
    # Further references, each with a sentence for every line.
    others: list[list[str]] = field(default_factory=list)
    # In a corpus that keeps its case, all the references as they were before tokenising.
    originals: list[list[str]] = field(default_factory=list)
    # The names of the changes made to the references, such as "detok". Each score lists them.
    steps: Sequence[str] = field(default=(), compare=False)
    # The source and the target as their files have them, if they were tokenised here.
    written: tuple[list[str], ...] = field(default=(), compare=False)
    # If this is the raw form of a split, for a pretrained model: the split in its usual form.
    scored_as: "Split | None" = field(default=None, compare=False)
    # In a contrastive set, the wrong translation of each line, as its file has it.
    incorrect: list[str] = field(default_factory=list)
    # The `image_ids`, once the images have been compared by their content.
    content_names: list[str] | None = None
    # The rows that a model meets in training, which comparisons of models therefore leave out.
    seen_rows: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.source)

    @property
    def references(self) -> References:
        """Return what translations of this split are scored against.

        Those are the untokenised references if the corpus keeps its case, and otherwise the
        tokenised ones. The raw form of a split is scored against the references of its usual form.
        """
        if self.scored_as:
            return self.scored_as.references
        steps = tuple(self.steps)
        if self.originals:
            first, *others = self.originals
            return References(
                first, others, raw=True, by_characters=runs_together(first), steps=steps
            )
        return References(self.target or [], self.others, steps=steps)

    @cached_property
    def image_names(self) -> list[str]:
        """Return the name of each line's image. Without an image list, a name is like `val/3`."""
        if self.images is None:
            feature_rows = self.rows or range(len(self))
            return names_by_row(self.name, first_rows(feature_rows))
        return [image_name(line) for line in self.images]

    @property
    def image_ids(self) -> list[str]:
        """Return for each line a name that all lines with the same image share, in any split.

        Two files with different names may hold one photo. Until `with_image_ids` has supplied that
        knowledge, these are just the `image_names`.
        """
        return self.content_names or self.image_names

    def with_image_ids(self, ids: list[str]) -> "Split":
        """Return this split with new `image_ids`, which `vision.same_images` finds by content.

        If the split has no image list, lines with the same id are also given the same row, so that
        their `image_names` agree too.
        """
        rows = first_rows(ids) if self.images is None else self.rows
        return replace(self, content_names=ids, rows=rows)

    @property
    def local_image_ids(self) -> list[str]:
        """Return for each line the name of the first line of this split that has the same image.

        An id in `image_ids` may be a name from another split. Wrong images for testing are drawn by
        these local names instead, so that a change to another split does not change the draw.
        """
        return [self.image_names[row] for row in first_rows(self.image_ids)]

    @cached_property
    def is_in_pairs(self) -> bool:
        """Say whether the lines come in pairs with one source and two different images.

        That is how a contrastive set is recognised. The two lines of a pair must stay together.
        """
        if self.images is None or self.source[::2] != self.source[1::2]:
            return False
        pairs = zip(self.image_names[::2], self.image_names[1::2], strict=False)
        return all(first != second for first, second in pairs)

    @property
    def groups(self) -> list[str]:
        """Return for each line the name of its group, which the bootstrap resamples as a whole.

        Lines are not independent if they show one image, or are the two halves of a pair.
        """
        if self.is_in_pairs:
            pair_numbers = [row // 2 for row in range(len(self))]
            return names_by_row(self.name, pair_numbers)
        return self.image_ids

    def first(self, count: int | None) -> "Split":
        """Return the first `count` lines, and one more where that keeps a pair together.

        With None, return the whole split. This serves to test a system on only a part of a set.
        """
        if count is None or count >= len(self):
            return self
        if self.is_in_pairs and count % 2 == 1:
            count += 1
        return self.taken(range(count))

    def taken(self, rows: Sequence[int], name: str | None = None) -> "Split":
        """Return a split of only these rows, in this order, and perhaps under another name.

        Every field that has a value for each line is cut alike, so that sentences, references and
        images stay in step.
        """

        def select(column: list[Item]) -> list[Item]:
            return [column[row] for row in rows] if column else column

        def select_if_any(column: list[Item] | None) -> list[Item] | None:
            return None if column is None else select(column)

        seen_rows = set(self.seen_rows)
        return replace(
            self,
            name=name or self.name,
            source=select(self.source),
            target=select_if_any(self.target),
            images=select_if_any(self.images),
            rows=select_if_any(self.rows),
            others=[select(column) for column in self.others],
            originals=[select(column) for column in self.originals],
            written=tuple(select(side) for side in self.written),
            scored_as=self.scored_as.taken(rows, name) if self.scored_as else self.scored_as,
            incorrect=select(self.incorrect),
            content_names=select_if_any(self.content_names),
            seen_rows=[new_row for new_row, row in enumerate(rows) if row in seen_rows],
        )

    @cached_property
    def text_digest(self) -> str:
        """Return the hash of the sources and all references, which enters a trial's id."""
        return digest([self.source, self.target, *self.others, *self.originals])

    @cached_property
    def images_digest(self) -> str:
        """Return the hash of the image list, which enters a trial's id.

        The first release cut every name at its first #. Where that gives today's names, the hash
        is the one that it computed, so that its trials keep their ids.
        """
        if self.images:
            former_names = [line.partition("#")[0] for line in self.images]
        else:
            former_names = names_by_row(self.name, range(len(self)))
        if self.image_names == former_names:
            return digest(self.images)
        return digest([self.images, self.image_names])
