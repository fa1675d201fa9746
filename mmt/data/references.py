"""Holds the human translations that a system's output is scored against.

The metrics read them, and also need to know in which form they are written. The signature of a
score is the line that says how the score was computed, so that others can compare it.
"""

from collections.abc import Callable, Iterable


class References(list[str]):
    """The first reference of each sentence, with any further ones and what is known of their form.

    It is a list of the first references, so that it serves wherever one list is expected.

    Attributes:
        others: Further references, each with a sentence for every line.
        raw: Translations are detokenised to meet these, so BLEU must split the words itself.
        by_characters: The language has no spaces between its words.
        steps: What was done to the user's own text, for the signature of a score.
    """

    def __init__(
        self,
        first: Iterable[str] = (),
        others: Iterable[list[str]] = (),
        raw: bool = False,
        by_characters: bool = False,
        steps: tuple[str, ...] = (),
    ) -> None:
        super().__init__(first)
        self.others = list(others)
        self.raw = raw
        self.by_characters = by_characters
        self.steps = steps

    @classmethod
    def of(cls, references: list[str]) -> "References":
        """Wrap a plain list of sentences as `References`, so that a function can accept either."""
        return references if isinstance(references, References) else cls(references)

    @property
    def columns(self) -> list[list[str]]:
        """Return a list of all the sentences for each reference, as sacreBLEU takes them."""
        return [list(self), *self.others]

    @property
    def by_sentence(self) -> list[list[str]]:
        """Return a list of all the references for each sentence, as TER and METEOR need them."""
        return [list(row) for row in zip(*self.columns, strict=True)]

    def changed(self, change: Callable[[list[str]], list[str]], step: str = "") -> "References":
        """Return a copy in which `change` has been applied to each of the `columns`.

        If that makes any difference, the name `step` is added to the copy's `steps`.
        """
        columns = [change(column) for column in self.columns]
        steps = self.steps
        if step and columns != self.columns:
            steps = (*steps, step)
        return References(columns[0], columns[1:], self.raw, self.by_characters, steps)
