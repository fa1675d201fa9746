"""A parallel corpus, in files of a sentence a line or in tables."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmt.data.forms import describe_form, in_corpus_form, settled_manifest
from mmt.data.manifest import MANIFEST, Manifest
from mmt.data.marks import Marks, joined, marks_in
from mmt.data.names import canonical, first_rows, image_name, names_by_row, spellings
from mmt.data.readers import layout
from mmt.data.readers.table_corpus import Column, Tables
from mmt.data.references import References
from mmt.data.text import check_length, composed, read_aligned, too_long
from mmt.data.text_forms import Changed
from mmt.data.tokenizing import runs_together
from mmt.errors import InputError
from mmt.support.files import digest

IMAGE_LISTS = Path("data/task1/image_splits")


@dataclass(frozen=True)
class Split:
    name: str
    source: list[str]
    target: list[str] | None  # None for a test set without references
    images: list[str] | None
    rows: list[int] | None = None  # of each line, from 0, in one file of features for all splits
    others: list[list[str]] = field(default_factory=list)  # further references
    originals: list[list[str]] = field(default_factory=list)  # of a cased corpus's references
    steps: Sequence[str] = field(default=(), compare=False)  # from its files to its references
    written: tuple[list[str], ...] = field(
        default=(), compare=False
    )  # both sides, if they were raw
    scored_as: "Split | None" = field(default=None, compare=False)  # if this is its raw form
    incorrect: list[str] = field(default_factory=list)  # of a contrastive set's file, as written
    content_names: list[str] | None = None  # see `image_ids`; None until the images are compared
    seen_rows: list[int] = field(default_factory=list)  # met in training, so left out of verdicts

    def __len__(self) -> int:
        return len(self.source)

    @property
    def references(self) -> References:
        """What its translations are scored against."""
        if self.scored_as:
            return self.scored_as.references
        first, *others = self.originals or [self.target or [], *self.others]
        is_raw = bool(self.originals)
        return References(first, others, is_raw, is_raw and runs_together(first), tuple(self.steps))

    @cached_property
    def image_names(self) -> list[str]:
        """Each line's image, as the corpus names it. Without a list, it is named by its row."""
        if self.images is None:
            return names_by_row(self.name, first_rows(self.rows or range(len(self))))
        return list(map(image_name, self.images))

    @property
    def image_ids(self) -> list[str]:
        """For each line, a name that it shares with every line, in any split, of the same image."""
        return self.content_names or self.image_names

    def with_image_ids(self, ids: list[str]) -> "Split":
        """Return this split with what `vision.same_images` has found out about its images."""
        rows = first_rows(ids) if self.images is None else self.rows
        return replace(self, content_names=ids, rows=rows)

    @property
    def local_image_ids(self) -> list[str]:
        """As `image_ids`, but in this split's own names, so that no other split changes them."""
        return [self.image_names[row] for row in first_rows(self.image_ids)]

    @cached_property
    def is_in_pairs(self) -> bool:
        """As in a contrastive set: each source comes twice running, with two images."""
        names = self.image_names
        has_two_images = self.images is not None and all(map(operator.ne, names[::2], names[1::2]))
        return self.source[::2] == self.source[1::2] and has_two_images

    @property
    def groups(self) -> list[str]:
        """For each line, a name that it shares with the lines that it is not independent of."""
        if self.is_in_pairs:
            return names_by_row(self.name, (row // 2 for row in range(len(self))))
        return self.image_ids

    def first(self, count: int | None) -> "Split":
        """Its first lines, without parting a pair."""
        if count is None or count >= len(self):
            return self
        count += count % 2 * self.is_in_pairs
        return self.taken(range(count))

    def taken(self, rows: Sequence[int], name: str | None = None) -> "Split":
        """Only these lines, perhaps under another name."""

        def lines(column: Any) -> Any:
            return column and [column[row] for row in rows]

        columns = ("source", "target", "images", "rows", "content_names")
        changes = {key: lines(vars(self)[key]) for key in columns}
        seen = set(self.seen_rows)
        changes["seen_rows"] = [place for place, row in enumerate(rows) if row in seen]
        for key in ("others", "originals", "written"):
            changes[key] = list(map(lines, vars(self)[key]))
        scored_as = self.scored_as and self.scored_as.taken(rows, name)
        incorrect = lines(self.incorrect)
        return replace(
            self, name=name or self.name, scored_as=scored_as, incorrect=incorrect, **changes
        )

    @cached_property
    def text_digest(self) -> str:
        return digest([self.source, self.target, *self.others, *self.originals])

    @cached_property
    def images_digest(self) -> str:
        """The first release cut every name at its first #. Where that was right, ids stay."""
        cut = [line.partition("#")[0] for line in self.images or []]
        as_before = self.image_names == (cut or names_by_row(self.name, range(len(self))))
        return digest(self.images if as_before else [self.images, self.image_names])


class Corpus:
    """The files of one pair. `names` is any train and val, then the test sets.

    Reading a split adds to `uses`, which says what each file was read as, and to `warnings`.
    """

    def __init__(self, root: Path, pair: str, manifest: Manifest) -> None:
        self.root, self.manifest, self.languages = root, manifest, pair.split("-")
        self.layout = layout.find_layout(root, self.languages, manifest)
        self.files, self.untrainable = self.layout.texts, self.layout.untrainable
        self.image_lists = self.layout.images | image_lists(root, manifest)
        tests = {s for s in (*self.files, *self.layout.tables) if self.layout.has(s, self.source)}
        first = [name for name in ("train", "val") if name in tests]
        self.names = [*first, *sorted(tests - {*first})]
        self.uses: dict[Path, str] = {}
        self._warned: dict[str, dict[str, None]] = {}  # each warning with its files
        self._marks: dict[str, Marks | None] = {}  # of the training text, by language
        self._training: dict[str, list[str]] = {}  # that text, by language
        self.tables = Tables(self.layout.tables, self.languages, manifest.columns, self._warn)
        if self.untrainable and not (self.files or self.layout.references):
            self.tables.check_some_has_pair()
        if manifest.columns and not self.layout.tables:
            self._warn(MANIFEST, "`columns` has no effect, since no split is read from a table.")

    @property
    def source(self) -> str:
        return self.languages[0]

    @property
    def warnings(self) -> list[str]:
        warned = {warning: dict(files) for warning, files in self._warned.items()}
        for path, (reason, surprising) in self.layout.passed.items():
            if surprising and path not in self.uses:
                warned.setdefault(f"passed over, since {reason}.", {})[path.name] = None
        return [f"{', '.join(files)}: {warning}" for warning, files in warned.items()]

    @property
    def passed(self) -> dict[Path, str]:
        """Why each of these is not read, unless it is in `uses`."""
        texts = [
            *(list(paths.values()) for paths in self.files.values()),
            *self.layout.references.values(),
        ]
        sourceless = [path for paths in texts for path in paths]
        sourceless += [*self.image_lists.values(), *self.layout.rows.values()]
        passed = dict.fromkeys(sourceless, f"no split of this name has '{self.source}' sentences")
        return passed | {
            path: passed_over.reason for path, passed_over in self.layout.passed.items()
        }

    def _warn(self, file: str, warning: str) -> None:
        self._warned.setdefault(warning, {})[file] = None

    def image_list(self, name: str) -> Path | None:
        found = (self.image_lists.get(spelling) for spelling in spellings(name, self.names))
        return next(filter(None, found), None)

    def read(self, name: str) -> Split:
        target, is_test = self.languages[1], name not in ("train", "val")
        roles = {
            "source": [self.files.get(name, {}).get(self.source)],
            "references": [
                self.files.get(name, {}).get(target),
                *self.layout.references.get(name, []),
            ],
            "image names": [self.image_list(name)],
            "rows of features": [self.layout.rows.get(name)],
            "incorrect translations": [self.layout.incorrect.get(name)],
        }
        paths = list(dict.fromkeys(path for files in roles.values() for path in files if path))
        for role, files in roles.items():
            role = {"source": self.source, "references": target}.get(role, role)
            self.uses |= {path: f"{name}, {role}" for path in files if path}
        lines = dict(zip(paths, read_aligned(paths), strict=True)) if paths else {}
        sources, targets, lists, rows, incorrect = (
            [_column(path, lines[path]) for path in files if path] for files in roles.values()
        )
        images = lists[0].lines if lists else None
        if name in self.layout.tables:
            self.uses |= dict.fromkeys(self.layout.tables[name], name)
            sources = self.tables.sentences(name, self.source)
            targets[:0] = self.tables.sentences(name, target, optional=is_test)
            images, count = images or self.tables.images(name), len(sources[0].lines)
            self.uses |= self.tables.uses
            for path in (path for path in paths if len(lines[path]) != count):
                raise InputError(
                    f"Line counts differ: {path} has {len(lines[path])}, and "
                    f"{self.layout.tables[name][0]} has {count} rows."
                )
        for side in (sources, targets) if name == "train" else (sources,):
            if len(side) > 1:
                self._warn(side[0].label, "only the first of each sentence's versions is used.")
                del side[1:]
        split = self._split(name, sources[0], targets, images, _rows(rows[0]) if rows else None)
        return replace(split, incorrect=incorrect[0].lines) if incorrect else split

    def _split(
        self,
        name: str,
        source: Column,
        targets: list[Column],
        images: list[str] | None,
        rows: list[int] | None,
    ) -> Split:
        columns = [source, *targets]
        languages = [self.source] + [self.languages[1]] * len(targets)
        in_words = [
            self._in_words(name, column, language)
            for column, language in zip(columns, languages, strict=True)
        ]
        if not self._training:
            self._settle_form(columns[:2], [lines for lines, _ in in_words[:2]])

        sides, steps = [], []
        for column, language, (lines, joining) in zip(columns, languages, in_words, strict=True):
            lines, converting = self._in_form(name, column._replace(lines=lines), language)
            sides.append(lines)
            steps.append((*joining, *converting))
        split = prepared_split(name, sides[0], sides[1:], self.languages, self.manifest)
        reference_steps = steps[1] if targets else ()
        return replace(split, images=images, rows=rows, steps=(*reference_steps, *split.steps))

    def _settle_form(self, columns: list[Column], sides: list[list[str]]) -> None:
        """Decide from the first text that is read what `corpus.yaml` leaves open, and say so."""
        texts = dict(zip(self.languages, sides, strict=False))
        settled = settled_manifest(self.manifest, texts, is_trained_on=not self.untrainable)
        if settled != self.manifest and not self.untrainable:
            for column in columns:
                self._warn(column.label, describe_form(settled))
        self.manifest = settled

    def _marks_of(self, lines: list[str], language: str) -> Marks | None:
        said = self.manifest.segmented
        marks = None if said is False else marks_in(lines, rare_too=bool(said))
        return marks or self._marks.get(language)

    def _in_words(self, split: str, column: Column, language: str) -> Changed:
        """Join any subwords, since the model learns its own."""
        lines, marks = column.lines, self._marks_of(column.lines, language)
        if split == "train":
            self._marks[language] = marks
        if marks:
            lines = joined(lines, marks)
            self._warn(
                column.label,
                f"already cut into subwords with {marks.sign}. They are joined into words, which "
                f"the key `merges` cuts again. If the marks are text, write `segmented: false` in "
                f"{MANIFEST}.",
            )
        for row, line in enumerate(lines):
            if split != "train" and too_long(line):  # long training pairs are left out instead
                check_length(line, column.place(row))
        return lines, (marks.step,) if marks else ()

    def _in_form(self, split: str, column: Column, language: str) -> Changed:
        """Bring whole words into the form of the training text."""
        training = None if split == "train" else self._training.get(language)
        lines, steps = in_corpus_form(column.lines, training, language, self.manifest, column.label)
        if split == "train":
            self._training[language] = lines
        if steps:
            self._warn(column.label, f"brought into the corpus's form ({', '.join(steps)}).")
        return lines, steps


def prepared_split(
    name: str, source: list[str], targets: list[list[str]], languages: list[str], manifest: Manifest
) -> Split:
    """From sentences as their files have them. There is a target for each reference."""
    words = manifest.prepare_all(source, languages[0])
    first, *others = [manifest.prepare_all(column, languages[1]) for column in targets] or [[]]
    split = Split(name, words, first or None, None, others=others)
    if manifest.raw or set(manifest.characters) & set(languages):
        split = replace(split, written=(source, targets[0] if targets else []))
    if manifest.cased:
        originals = [list(map(composed, column)) for column in targets] if name != "train" else []
        return replace(split, originals=originals)
    if languages[1] in manifest.characters:
        return replace(split, steps=("char",))
    return replace(split, steps=("lc.norm.tok",) if manifest.raw else ())


def _column(path: Path, lines: list[str]) -> Column:
    return Column(path.name, lines, lambda row: f"{path}, line {row + 1}")


def _rows(column: Column) -> list[int]:
    for row, line in enumerate(column.lines):
        if not (line.isdecimal() and len(line) < 10 and int(line)):
            raise InputError(
                f"{column.place(row)}: '{line[:40]}' is no row of the features. They count from 1."
            )
    return [int(line) - 1 for line in column.lines]


def image_lists(root: Path, manifest: Manifest) -> dict[str, Path]:
    """By split, the file that names each line's image."""
    as_3am = [path for folder in (root / "data", root) for path in folder.glob("images-*.txt")]
    found = {canonical(path.stem.removeprefix("images-")): path for path in sorted(as_3am)}
    outer = [root.parent / "image_splits"] if root.name == layout.TEXT_FOLDER.name else []
    folders = [*outer, root / "task1/image_splits", root / "image_splits", root / IMAGE_LISTS]
    named = {path.stem: path for folder in folders for path in sorted(folder.glob("*.txt"))}
    named |= {split: root / name for split, name in manifest.images.items()}
    return found | {canonical(s): path for s, path in named.items() if not s.startswith(".")}
