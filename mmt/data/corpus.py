"""Reads a parallel corpus into splits, from files with a sentence a line or from tables.

A `Corpus` finds the files of one language pair in a data folder. Its `read` gives a `Split`, such
as train, val or a test set, whose text is in the form that a model reads. A row is the number of
a line in its split, counted from 0. The manifest is the folder's optional `corpus.yaml`.

A corpus's form is its case and its tokenisation, and raw text is text as people write it. A
reference is a human translation. An image list is a file that names the image of each line. A
contrastive set is a test set that gives each ambiguous sentence twice, with two images that call
for different translations. Trials read their splits through `trial.data_folder`.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mmt.data.forms import describe_form, in_corpus_form, settled_manifest
from mmt.data.manifest import MANIFEST, Manifest
from mmt.data.marks import Marks, joined, marks_in
from mmt.data.names import canonical, spellings
from mmt.data.readers import layout
from mmt.data.readers.table_corpus import Tables, TextColumn
from mmt.data.split import Split
from mmt.data.text import check_length, composed, read_aligned, too_long
from mmt.data.text_forms import Changed
from mmt.errors import InputError

IMAGE_LISTS = Path("data/task1/image_splits")  # in Multi30k's repository
MOST_ROW_DIGITS = 9


class _SplitFiles(NamedTuple):
    """The files that belong to one split and have a line for each of its sentences."""

    source: Path | None
    references: list[Path]
    image_list: Path | None
    feature_rows: Path | None
    incorrect: Path | None

    def with_roles(self, source_language: str, target_language: str) -> Iterator[tuple[Path, str]]:
        """Yield each file with what it holds, in the words that `mmt check` shows."""
        if self.source:
            yield self.source, source_language
        for path in self.references:
            yield path, target_language
        if self.image_list:
            yield self.image_list, "image names"
        if self.feature_rows:
            yield self.feature_rows, "rows of features"
        if self.incorrect:
            yield self.incorrect, "incorrect translations"


class Corpus:
    """The files of one language pair in a data folder.

    `names` lists the splits: train and val if they exist, and then the test sets. Read them in
    that order, since the training text decides the form of the others. Reading a split adds to
    `uses`, which says what each file was read as, and to `warnings`.

    If the folder has only test sets, `untrainable` is the error to raise when somebody tries to
    train on it. Otherwise that attribute is None.
    """

    def __init__(self, root: Path, pair: str, manifest: Manifest) -> None:
        """Find the pair's files, and refuse a folder that lacks them. No split is read yet."""
        self.root = root
        self.manifest = manifest
        self.languages = pair.split("-")
        self.layout = layout.find_layout(root, self.languages, manifest)
        self.untrainable = self.layout.untrainable
        self.image_lists = self.layout.images | image_lists(root, manifest)
        self.names = self._split_names()
        self.uses: dict[Path, str] = {}
        self._files_by_warning: dict[str, list[str]] = {}
        self._training_marks: dict[str, Marks | None] = {}  # by language
        self._training_text: dict[str, list[str]] = {}  # by language

        self.tables = Tables(self.layout.tables, self.languages, manifest.columns, self._warn)
        has_only_tables = not self.layout.texts and not self.layout.references
        if self.untrainable and has_only_tables:
            self.tables.check_some_has_pair()
        if manifest.columns and not self.layout.tables:
            self._warn(MANIFEST, "`columns` has no effect, since no split is read from a table.")

    def _split_names(self) -> list[str]:
        """Return the splits that have source sentences: train, val, then the test sets by name."""
        names = {name for name in self.layout.splits if self.layout.has(name, self.source)}
        leading = [name for name in ("train", "val") if name in names]
        return leading + sorted(names.difference(leading))

    @property
    def source(self) -> str:
        """Return the source language."""
        return self.languages[0]

    @property
    def target(self) -> str:
        """Return the target language."""
        return self.languages[1]

    @property
    def warnings(self) -> list[str]:
        """Return the warnings so far. Each comes once, led by the names of the files it is about.

        They include a warning for each unread file that the user probably meant to be read.
        """
        files_by_warning = {text: list(files) for text, files in self._files_by_warning.items()}
        for path, passed in self.layout.passed.items():
            if passed.surprising and path not in self.uses:
                warning = f"passed over, since {passed.reason}."
                files_by_warning.setdefault(warning, []).append(path.name)

        warnings = []
        for warning, files in files_by_warning.items():
            distinct_files = dict.fromkeys(files)
            warnings.append(f"{', '.join(distinct_files)}: {warning}")
        return warnings

    def _warn(self, file: str, warning: str) -> None:
        """Note a warning about a file. `warnings` joins the files that get the same warning."""
        self._files_by_warning.setdefault(warning, []).append(file)

    @property
    def passed(self) -> dict[Path, str]:
        """Return the reason why each file is passed over, which `mmt check` shows to the user.

        The result also has entries for files that were read, so the caller must look in `uses`
        first.
        """
        files_of_splits: list[Path] = []
        for by_language in self.layout.texts.values():
            files_of_splits += by_language.values()
        for references in self.layout.references.values():
            files_of_splits += references
        files_of_splits += self.image_lists.values()
        files_of_splits += self.layout.rows.values()

        # A file that belongs to a split is left unread only if that split has no source.
        no_source = f"no split of this name has '{self.source}' sentences"
        reasons = dict.fromkeys(files_of_splits, no_source)
        for path, passed in self.layout.passed.items():
            reasons[path] = passed.reason
        return reasons

    def image_list(self, name: str) -> Path | None:
        """Return the file that names a split's images, under any spelling of the split's name."""
        for spelling in spellings(name, self.names):
            if spelling in self.image_lists:
                return self.image_lists[spelling]
        return None

    def read(self, name: str) -> Split:
        """Read one split, check that its files agree, and bring its text into the corpus's form."""
        files = self._files_of(name)
        columns = self._read_files(name, files)
        sources = [columns[files.source]] if files.source else []
        targets = [columns[path] for path in files.references]
        images = columns[files.image_list].lines if files.image_list else None

        if name in self.layout.tables:
            self.uses |= dict.fromkeys(self.layout.tables[name], name)
            is_test_set = name not in ("train", "val")
            sources = self.tables.sentences(name, self.source)
            targets = self.tables.sentences(name, self.target, optional=is_test_set) + targets
            images = images or self.tables.images(name)
            self.uses |= self.tables.uses
            _check_line_counts(columns, self.layout.tables[name][0], len(sources[0].lines))

        sources = self._first_version(sources)
        if name == "train":
            targets = self._first_version(targets)
        rows = _feature_rows(columns[files.feature_rows]) if files.feature_rows else None
        incorrect = columns[files.incorrect].lines if files.incorrect else []
        split = self._split_of_text(name, sources[0], targets)
        return replace(split, images=images, rows=rows, incorrect=incorrect)

    def _files_of(self, name: str) -> _SplitFiles:
        """Collect a split's text files. The usual reference comes before any further ones."""
        by_language = self.layout.texts.get(name, {})
        references = list(self.layout.references.get(name, []))
        if self.target in by_language:
            references.insert(0, by_language[self.target])
        return _SplitFiles(
            source=by_language.get(self.source),
            references=references,
            image_list=self.image_list(name),
            feature_rows=self.layout.rows.get(name),
            incorrect=self.layout.incorrect.get(name),
        )

    def _read_files(self, name: str, files: _SplitFiles) -> dict[Path, TextColumn]:
        """Read a split's files together, so that their lines must agree, and note their uses."""
        # One file may have two roles, as in the pair en-en. It is read once.
        uses = {}
        for path, role in files.with_roles(self.source, self.target):
            uses[path] = f"{name}, {role}"
        self.uses |= uses
        if not uses:
            return {}
        paths = list(uses)
        contents = zip(paths, read_aligned(paths), strict=True)
        return {path: _column_of_file(path, lines) for path, lines in contents}

    def _first_version(self, versions: list[TextColumn]) -> list[TextColumn]:
        """Keep only the first of several versions of a text, and warn that the rest are unused.

        A corpus may give a sentence in several wordings. Scoring can use several references, but a
        model reads one source, and trains on one target.
        """
        if len(versions) > 1:
            self._warn(versions[0].label, "only the first of each sentence's versions is used.")
        return versions[:1]

    def _split_of_text(self, name: str, source: TextColumn, targets: list[TextColumn]) -> Split:
        """Make a split of a source and its references: join subwords, match forms and tokenise."""
        source, _ = self._in_whole_words(name, source, self.source)
        in_words = [self._in_whole_words(name, target, self.target) for target in targets]
        if not self._training_text:
            first_reference = [column for column, _ in in_words[:1]]
            self._settle_form([source, *first_reference])

        source_lines, _ = self._in_training_form(name, source, self.source)
        references = []
        steps_by_reference = []
        for column, joining_steps in in_words:
            lines, converting_steps = self._in_training_form(name, column, self.target)
            references.append(lines)
            steps_by_reference.append((*joining_steps, *converting_steps))

        split = prepared_split(name, source_lines, references, self.languages, self.manifest)
        earlier_steps = steps_by_reference[0] if references else ()
        return replace(split, steps=(*earlier_steps, *split.steps))

    def _in_whole_words(
        self, split: str, column: TextColumn, language: str
    ) -> tuple[TextColumn, tuple[str, ...]]:
        """Join any subwords into words, since the model learns its own subwords.

        Return the text, with the names of the steps that changed it. For the training split, also
        remember its subword marks. For any other split, refuse a sentence that is too long.
        """
        marks = self._subword_marks(column.lines, language)
        if split == "train":
            self._training_marks[language] = marks

        steps: tuple[str, ...] = ()
        if marks:
            column = column._replace(lines=joined(column.lines, marks))
            steps = (marks.step,)
            self._warn(
                column.label,
                f"already cut into subwords with {marks.sign}. They are joined into words, and "
                "the model learns its own subwords. If the marks are part of the text, write "
                f"`segmented: false` in {MANIFEST}.",
            )

        if split != "train":  # long training pairs are left out later instead
            for row, line in enumerate(column.lines):
                if too_long(line):
                    check_length(line, column.describe_row(row))
        return column, steps

    def _subword_marks(self, lines: list[str], language: str) -> Marks | None:
        """Return the marks, such as @@, that cut these lines into subwords, or None.

        A small test set may have too few marks to recognise. It is then taken to have the marks of
        the training text.
        """
        marks = None
        if self.manifest.segmented is not False:
            marks = marks_in(lines, rare_too=bool(self.manifest.segmented))
        return marks or self._training_marks.get(language)

    def _settle_form(self, sides: list[TextColumn]) -> None:
        """Complete the manifest with the form of this source and target, such as whether it is raw.

        The training split decides this for all the others. In a corpus without one, each split that
        is read may add to it. A warning tells the user what was decided from a training split.
        """
        texts = {}
        for language, column in zip(self.languages, sides, strict=False):
            texts[language] = column.lines
        settled = settled_manifest(self.manifest, texts, is_trained_on=not self.untrainable)
        if settled != self.manifest and not self.untrainable:
            for column in sides:
                self._warn(column.label, describe_form(settled))
        self.manifest = settled

    def _in_training_form(self, split: str, column: TextColumn, language: str) -> Changed:
        """Give a text of whole words the case and the tokenisation of the training text.

        Return the lines, with the names of the steps that changed them. The training text itself is
        remembered here, as the pattern for the splits that are read after it.
        """
        training = None if split == "train" else self._training_text.get(language)
        lines, steps = in_corpus_form(column.lines, training, language, self.manifest, column.label)
        if split == "train":
            self._training_text[language] = lines
        if steps:
            self._warn(column.label, f"brought into the corpus's form ({', '.join(steps)}).")
        return lines, steps


def prepared_split(
    name: str, source: list[str], targets: list[list[str]], languages: list[str], manifest: Manifest
) -> Split:
    """Tokenise sentences as the manifest asks, and return them as a split without images.

    `targets` has a list of sentences for each reference, and is empty if there is none.

    Both `Corpus` and the reader of VaTeX make their splits with this. The split keeps what scoring
    and pretrained models need later: the text as it was written, and the name of any change to the
    references. "char" is splitting into characters, and "lc.norm.tok" is lower-casing, normalising
    punctuation and tokenising.
    """
    source_language = languages[0]
    target_language = languages[1]
    prepared_source = manifest.prepare_all(source, source_language)
    references = [manifest.prepare_all(column, target_language) for column in targets]
    first_reference = references[0] if references else []
    split = Split(
        name, prepared_source, target=first_reference or None, images=None, others=references[1:]
    )

    is_split_into_characters = any(language in manifest.characters for language in languages)
    if manifest.raw or is_split_into_characters:
        written_target = targets[0] if targets else []
        split = replace(split, written=(source, written_target))

    if manifest.cased:
        # Scores are on the user's own references. The training text is never scored.
        originals = []
        if name != "train":
            for column in targets:
                originals.append([composed(sentence) for sentence in column])
        return replace(split, originals=originals)
    if target_language in manifest.characters:
        return replace(split, steps=("char",))
    if manifest.raw:
        return replace(split, steps=("lc.norm.tok",))
    return split


def _column_of_file(path: Path, lines: list[str]) -> TextColumn:
    """Wrap a text file's lines, so that `Corpus` can treat them like a column of a table."""
    return TextColumn(path.name, lines, describe_row=lambda row: f"{path}, line {row + 1}")


def _check_line_counts(columns: dict[Path, TextColumn], table: Path, row_count: int) -> None:
    """Refuse a file beside a table, such as an image list, that lacks a line for each row."""
    for path, column in columns.items():
        if len(column.lines) != row_count:
            raise InputError(
                f"Line counts differ: {path} has {len(column.lines)}, and "
                f"{table} has {row_count} rows."
            )


def _feature_rows(column: TextColumn) -> list[int]:
    """Return each line's row of features, counted from 0. Refuse a line that is no row number.

    Some corpora have one file of image features for all splits, and a text file for each split that
    gives each sentence's row in it. That text file counts from 1.
    """
    for row, line in enumerate(column.lines):
        is_number = line.isdecimal() and len(line) <= MOST_ROW_DIGITS
        if not is_number or int(line) == 0:
            raise InputError(
                f"{column.describe_row(row)}: '{line[:40]}' is no row of the features. "
                "Give each line a whole number, counted from 1."
            )
    return [int(line) - 1 for line in column.lines]


def image_lists(root: Path, manifest: Manifest) -> dict[str, Path]:
    """Return for each split the file that names the image of each of its lines.

    Where a split has several lists, the one that the manifest names wins. Next comes a list in
    `image_splits`, and last `images-SPLIT.txt`, as the 3AM corpus names its lists.
    """
    lists = {}
    named_as_in_3am = [*(root / "data").glob("images-*.txt"), *root.glob("images-*.txt")]
    for path in sorted(named_as_in_3am):
        lists[canonical(path.stem.removeprefix("images-"))] = path

    folders = [root / "task1/image_splits", root / "image_splits", root / IMAGE_LISTS]
    if root.name == layout.TEXT_FOLDER.name:  # the user passed Multi30k's `tok` folder itself
        folders.insert(0, root.parent / "image_splits")
    by_given_name = {}
    for folder in folders:
        for path in sorted(folder.glob("*.txt")):
            by_given_name[path.stem] = path
    for split, file_name in manifest.images.items():
        by_given_name[split] = root / file_name

    for split, path in by_given_name.items():
        if not split.startswith("."):
            lists[canonical(split)] = path
    return lists
