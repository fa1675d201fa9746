"""What translations are scored against."""

from collections.abc import Callable, Iterable


class References(list[str]):
    """Each sentence's first reference, so that it serves wherever one list is expected.

    `others` are further references, each as long. `raw` says that translations are detokenised to
    meet them, so that BLEU must split the words itself; `by_characters` that no spaces part the
    words. `steps` is what was done to the user's own text, for a signature.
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
        self.others, self.raw = list(others), raw
        self.by_characters, self.steps = by_characters, steps

    @classmethod
    def of(cls, given: list[str]) -> "References":
        return given if isinstance(given, References) else cls(given)

    @property
    def columns(self) -> list[list[str]]:
        return [list(self), *self.others]

    @property
    def by_sentence(self) -> list[list[str]]:
        return [list(row) for row in zip(*self.columns, strict=True)]

    def changed(self, change: Callable[[list[str]], list[str]], step: str = "") -> "References":
        """`step` is recorded only if it made a difference."""
        first, *others = columns = list(map(change, self.columns))
        steps = (*self.steps, step) if step and columns != self.columns else self.steps
        return References(first, others, self.raw, self.by_characters, steps)
