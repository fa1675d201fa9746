"""Finds the files of each split in a data folder, and notes why the files beside them are not read.

Corpora are read as they are distributed, so nothing is known of the names beforehand. The training
files are found first. Their names give a `Family`, such as `news.train.{lang}`, and its other
members are the other splits. The manifest (`corpus.yaml`) then overrules any of this. Where two
readings are possible, the folder is refused, with a message that says how to choose.

`corpus.Corpus` calls `find_layout`. A split is a training, validation or test set, and `languages`
is always the source and the target. A reference is a human translation. A table is a file with
columns, which may be cut into numbered shards. To audit is to test a system that was trained
elsewhere, which needs only test sets. CoMMuTE is a contrastive test set, which gives each sentence
a right and a wrong translation for its image.
"""

import glob
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmt.data.manifest import MANIFEST, Manifest, manifest_file
from mmt.data.names import SPLIT_NAME, MissingLanguage, canonical, split_named
from mmt.data.readers.download import check_data
from mmt.data.readers.file_names import Family, FileName, in_natural_order, names_in, parse_name
from mmt.data.readers.table_files import FORMATS, format_of
from mmt.errors import InputError

# Multi30k's tokenised text lies in files such as data/task1/tok/train.lc.norm.tok.en.
TEXT_FOLDER = Path("data/task1/tok")
INFIX = ".lc.norm.tok."
MULTI30K_FAMILY = Family(suffix=INFIX.removesuffix("."))
# Wu et al.'s release gives each line's row of features in <split>.vision.en.
FEATURE_ROWS_SUFFIX = ".vision"
COMMUTE_IMAGES = "img.order"  # the image list of the contrastive test set CoMMuTE
ONLY_AUDITED = "This corpus has no training set, so it can be audited, and not trained on."
MOST_LISTED_FILES = 12


class Passed(NamedTuple):
    """Why a file is passed over."""

    reason: str
    surprising: bool = False  # the user probably meant it to be read, and is warned


@dataclass
class Layout:
    """Where the files of a corpus lie. Each dict but `passed` is by split."""

    folder: Path
    texts: dict[str, dict[str, Path]] = field(default_factory=dict)  # and then by language
    tables: dict[str, list[Path]] = field(default_factory=dict)  # the shards, in order
    references: dict[str, list[Path]] = field(default_factory=dict)  # those after the first
    rows: dict[str, Path] = field(default_factory=dict)  # gives each line's row of features
    passed: dict[Path, Passed] = field(default_factory=dict)  # the files that are not read
    images: dict[str, Path] = field(default_factory=dict)  # image lists peculiar to this layout
    incorrect: dict[str, Path] = field(default_factory=dict)  # a contrastive set's wrong lines
    untrainable: MissingLanguage | None = None  # why the corpus can only be audited

    @property
    def splits(self) -> set[str]:
        """Return the names of the splits that were found, as text files or as tables."""
        return {*self.texts, *self.tables}

    def has(self, split: str, language: str) -> bool:
        """Say whether a split has text in this language. A table counts as having any language."""
        return split in self.tables or language in self.texts.get(split, {})


class _Candidates(NamedTuple):
    """The folder that is taken to hold the corpus, its files, and the family that is read."""

    folder: Path
    names: list[FileName]
    family: Family


def find_layout(root: Path, languages: list[str], manifest: Manifest) -> Layout:
    """Find the files of a language pair. Refuse a folder with nothing to train on or to audit.

    A folder with only test sets is accepted, and its layout's `untrainable` then says why nothing
    can be trained. Training files without their validation files are refused.
    """
    check_data(root)
    contrastive_folder = commute_folder(root, languages)
    if contrastive_folder:
        return _commute_layout(contrastive_folder, languages)

    candidates = _choose_candidates(root, languages, manifest)
    layout = _Sorter(candidates, languages).sort_files()
    _apply_manifest_splits(layout, root, languages, manifest)
    _apply_manifest_references(layout, root, languages, manifest)
    for split, references in layout.references.items():
        # Where there are test.de.0 and test.de.1 but no test.de, the first takes its place.
        if references and split in layout.texts and not layout.has(split, languages[1]):
            layout.texts[split][languages[1]] = references.pop(0)

    error = _why_untrainable(root, layout, candidates, languages)
    if error is None:
        return layout
    has_training_files = "train" in layout.splits or any(name.family for name in candidates.names)
    if has_training_files:
        raise error
    if not _has_split_in_both(layout, languages):
        error.found = sorted(_languages_of_test_sets(root, candidates.names, manifest))
        raise error
    layout.untrainable = MissingLanguage(f"{ONLY_AUDITED} {error}")
    return layout


def _has_split_in_both(layout: Layout, languages: list[str]) -> bool:
    """Say whether some split has text in both languages, and so can be scored."""
    for split in layout.splits:
        if all(layout.has(split, language) for language in languages):
            return True
    return False


# CoMMuTE has a folder for each pair, with fixed file names.


def commute_folder(root: Path, languages: list[str]) -> Path | None:
    """Return the pair's folder, if `root` is laid out as one of CoMMuTE's or holds such folders."""
    for folder in (root, root / "-".join(languages)):
        texts = [folder / f"src.{languages[0]}", folder / f"incorrect.{languages[-1]}"]
        if (folder / COMMUTE_IMAGES).is_file() or all(path.is_file() for path in texts):
            return folder
    return None


def _commute_layout(folder: Path, languages: list[str]) -> Layout:
    """Return the layout of a CoMMuTE folder, which is one test set with wrong translations too.

    A folder that lacks the source or the correct translations of this pair is refused.
    """
    source, target = languages
    texts = {source: folder / f"src.{source}", target: folder / f"correct.{target}"}
    missing = [path for path in texts.values() if not path.is_file()]
    if missing:
        present = [*folder.glob("src.*"), *folder.glob("correct.*")]
        present_languages = [path.suffix.removeprefix(".") for path in present]
        raise MissingLanguage(f"The pair {source}-{target} needs {missing[0]}.", present_languages)

    image_list = folder / COMMUTE_IMAGES  # a set that comes with features needs none
    return Layout(
        folder,
        texts={"test": texts},
        images={"test": image_list} if image_list.is_file() else {},
        incorrect={"test": folder / f"incorrect.{target}"},
        untrainable=MissingLanguage(ONLY_AUDITED),
    )


# The first step is to choose the folder and the family.


def _choose_candidates(root: Path, languages: list[str], manifest: Manifest) -> _Candidates:
    """Choose the folder that holds the corpus, and the family of file names to read there.

    If the manifest names the training files, the usual folder is kept. Otherwise the first of the
    likely folders that has training files for this language pair is chosen. Without any such files,
    the choice serves to read test sets, or to explain what is missing.
    """
    if (root / TEXT_FOLDER).is_dir():
        usual = _Candidates(root / TEXT_FOLDER, names_in(root / TEXT_FOLDER), MULTI30K_FAMILY)
        subfolders = []
    else:
        usual = _Candidates(root, names_in(root), Family())
        pair_folders = ["-".join(languages), "-".join(reversed(languages))]
        subfolders = ["tok", "task1/tok", *pair_folders, "data", "default"]
    if manifest.splits.get("train"):
        family = _family_beside_manifest(root, usual, languages, manifest)
        return usual._replace(family=family)

    candidates_of_other_pairs = []
    for folder in [usual.folder, *(root / subfolder for subfolder in subfolders)]:
        names = usual.names if folder == usual.folder else names_in(folder)
        training_family = _training_family(names, languages, usual.family)
        if training_family:
            return _Candidates(folder, names, training_family)
        if any(name.family for name in names):
            candidates_of_other_pairs.append(_Candidates(folder, names, usual.family))
    if candidates_of_other_pairs:  # so that the refusal can say which languages there are
        return candidates_of_other_pairs[0]

    # Nothing is named like training files, so these can only be test sets.
    if any(name.language in languages for name in usual.names):
        return usual
    table_formats = [name.table for name in usual.names if name.table and split_named(name.stem)]
    return usual._replace(family=Family(table=table_formats[0] if table_formats else ""))


def _family_beside_manifest(
    root: Path, usual: _Candidates, languages: list[str], manifest: Manifest
) -> Family:
    """Return the family of the other splits, where the manifest names the training files.

    If a validation file has a plain name, such as `val.en`, the plain family is chosen. Otherwise
    the other splits are taken to be named like the training files, unless the manifest names the
    validation set too.
    """
    template = manifest.splits["train"]
    is_text = "{lang}" in template
    plain_family = usual.family if is_text else Family(table=format_of(Path(template)))
    for family in (plain_family, usual.family):
        if any(family.split_of(name) == "val" for name in usual.names):
            return family

    names_validation_set = any(canonical(split) == "val" for split in manifest.splits)
    training_file = parse_name(root / template.replace("{lang}", languages[0]))
    if training_file and training_file.family and not names_validation_set:
        return training_file.family
    return plain_family


def _training_family(names: list[FileName], languages: list[str], usual: Family) -> Family | None:
    """Return the family with the plainest names of those that have training text in this pair.

    Return None if no family has. If two are equally plain, refuse the folder, so that the user
    chooses between them.
    """

    def has_pair(family: Family) -> bool:
        """Say whether a family's training files may hold both languages of the pair."""
        mentions_other_language = bool(family.languages - {"en", *languages})
        if mentions_other_language and family != usual:
            return False
        if family.table:  # its languages are known only once it is read
            return True
        file_languages = {name.language for name in names if name.family == family}
        return file_languages.issuperset(languages)

    def rank(family: Family) -> tuple[int, ...]:
        """Put the usual names first, then bare ones, and then those that mention a language."""
        has_affixes = bool(family.prefix or family.suffix)
        format_rank = FORMATS.index(family.table) + 1 if family.table else 0  # text comes first
        return family != usual, has_affixes, not family.languages, format_rank

    all_families = {name.family for name in names if name.family}
    families = sorted(filter(has_pair, all_families), key=rank)
    if not families:
        return None
    if len(families) > 1 and rank(families[0]) == rank(families[1]):
        first, second = sorted(str(family) for family in families[:2])
        raise InputError(
            f"In {names[0].path.parent}, both {first} and {second} could be the training set. "
            f'Choose in {MANIFEST}: `splits: {{train: "{first}"}}`. Use * to join tables.'
        )
    return families[0]


# The second step is to give each file of that folder its part, or a reason why it has none.


class _Sorter:
    """Sorts the files of the chosen folder into a `Layout`, going by their names."""

    def __init__(self, candidates: _Candidates, languages: list[str]) -> None:
        self._names = candidates.names
        self._family = candidates.family
        self._languages = languages
        self._layout = Layout(candidates.folder)
        training_families = {name.family for name in self._names if name.family}
        self._other_families = training_families - {self._family}
        self._rows_family = self._family._replace(suffix=self._family.suffix + FEATURE_ROWS_SUFFIX)
        self._unnamed_reason = (
            f"no split is named like this beside {self._family}; add it to `splits` in {MANIFEST}"
        )

    def sort_files(self) -> Layout:
        """Place every file. Plain names come first, so that they win if two files fit a split."""

        def rank(name: FileName) -> tuple[bool, int]:
            return not self._is_plain(name), name.reference or 0

        for name in sorted(self._names, key=rank):
            self._place(name)
        return self._layout

    def _is_plain(self, name: FileName) -> bool:
        """Say whether a file has a usual split's name and ends in its language, as val.en does."""
        ends_in_language = name.path.name.removesuffix(".gz") == f"{name.stem}.{name.language}"
        return ends_in_language and bool(re.fullmatch(SPLIT_NAME, self._family.middle(name)))

    def _place(self, name: FileName) -> None:
        """Add one file to the layout, as a part of a split or as passed over.

        A further reference in the source language is neither, and is left out.
        """
        split = self._family.split_of(name)
        split_of_rows = self._rows_family.split_of(name)
        other_version = self._other_version_of(name)
        if split_of_rows:
            self._layout.rows.setdefault(split_of_rows, name.path)
        elif name.language and name.language not in self._languages:
            if split or len(name.language) == 2:  # other extensions are seldom languages
                pair = "-".join(self._languages)
                self._layout.passed[name.path] = Passed(f"not in a language of {pair}")
        elif other_version:
            self._pass_other_version(name, other_version)
        elif not split:
            self._pass_unnamed(name)
        elif name.table:
            self._add_table(name, split)
        elif name.reference is None:
            self._add_text(name, split)
        elif name.language == self._languages[1]:
            self._layout.references.setdefault(split, []).append(name.path)

    def _other_version_of(self, name: FileName) -> Family | None:
        """Return the other family that a file belongs to, if the folder has the corpus twice.

        `test.bert.en` is no test set of its own where there is a `train.bert.en`.
        """
        middle = self._family.middle(name)
        if re.fullmatch(SPLIT_NAME, middle):
            return None
        for other in self._other_families:
            # Where both families read a split in the name, the one that leaves less of it wins.
            fits_chosen_better = split_named(middle) and len(middle) <= len(other.middle(name))
            if other.split_of(name) and not fits_chosen_better:
                return other
        return None

    def _pass_other_version(self, name: FileName, other: Family) -> None:
        """Pass over a file of another version. Warn if the chosen version lacks its split."""
        split = other.split_of(name)
        if any(self._family.split_of(file_name) == split for file_name in self._names):
            passed = Passed(f"another version of the corpus than {self._family}")
        else:
            passed = Passed(self._unnamed_reason, surprising=True)
        self._layout.passed[name.path] = passed

    def _pass_unnamed(self, name: FileName) -> None:
        """Pass over a file whose name gives no split. Warn if it looks like a part of a corpus."""
        stem = name.stem.lower()
        looks_like_text = bool(name.language or re.search("train|test|dev|val", stem))
        is_word_list = bool(re.search("dict|vocab", stem))
        is_surprising = looks_like_text and not is_word_list
        self._layout.passed[name.path] = Passed(self._unnamed_reason, is_surprising)

    def _add_text(self, name: FileName, split: str) -> None:
        """Take a file as a split's text in one language, unless another file is that already.

        The later file is then passed over. If both have plain names, as `val.en` and `dev.en` do,
        neither can be preferred, and the folder is refused.
        """
        by_language = self._layout.texts.setdefault(split, {})
        if name.language not in by_language:
            by_language[name.language] = name.path
            return
        first = by_language[name.language]
        is_packed_copy = first.name == name.path.name.removesuffix(".gz")
        if not is_packed_copy and self._is_plain(name):  # such as val.en and dev.en
            raise InputError(f"{first} and {name.path} could both be the validation set. Keep one.")
        reason = f"{first.name} is read instead"
        self._layout.passed[name.path] = Passed(reason, surprising=not is_packed_copy)

    def _add_table(self, name: FileName, split: str) -> None:
        """Take a table as a split, or as a further shard of it. Refuse any other second table."""
        shards = self._layout.tables.setdefault(split, [])
        unpacked = name.path.with_suffix("")
        if name.path.suffix == ".gz" and unpacked in shards:
            self._layout.passed[name.path] = Passed(f"{unpacked.name} is read instead")
            return
        if shards:
            first = next(other for other in self._names if other.path == shards[0])
            is_numbered = re.search(r"\d{4}", first.path.name)
            if first.stem != name.stem or not is_numbered:
                raise InputError(f"{first.path} and {name.path} could both be {split}. Keep one.")
        self._layout.tables[split] = in_natural_order([*shards, name.path])


# The third step is to let the manifest overrule what the names suggest.


def _apply_manifest_splits(
    layout: Layout, root: Path, languages: list[str], manifest: Manifest
) -> None:
    """Give each split under the manifest's `splits` the files that are named there.

    Those replace any files that were found for the split by their names. An entry that is
    malformed, or whose files are missing, is refused.
    """
    manifest_path = manifest_file(root)
    for written_name, template in manifest.splits.items():
        is_text = "{lang}" in template
        is_table = not is_text and format_of(Path(template)) in FORMATS
        is_valid_name = re.fullmatch(r"[\w-]+(\.[\w-]+)*", written_name)
        if not is_valid_name or not (is_text or is_table):
            raise InputError(
                f"{manifest_path}: write '{written_name}' like `train: news.{{lang}}.txt` or "
                "`train: news.tsv`."
            )

        split = canonical(written_name)
        replaced_files = [*layout.texts.pop(split, {}).values(), *layout.tables.pop(split, [])]
        for path in replaced_files:
            layout.passed[path] = Passed(f"{manifest_path.name} names another {split}")

        paths = {language: root / template.replace("{lang}", language) for language in languages}
        if is_table:
            pattern = root / template
            layout.tables[split] = in_natural_order(list(pattern.parent.glob(pattern.name)))
        else:
            layout.texts[split] = {
                language: path for language, path in paths.items() if path.exists()
            }
        if not layout.texts.get(split) and not layout.tables.get(split):
            raise InputError(f"{manifest_path} names {paths[languages[0]]}, which is missing.")


def _apply_manifest_references(
    layout: Layout, root: Path, languages: list[str], manifest: Manifest
) -> None:
    """Give each split the further references that the manifest's `references` lists for it.

    Files in another language than the target are passed over. An unknown split is refused.
    """
    for written_name, templates in manifest.references.items():
        split = canonical(written_name)
        if not layout.has(split, languages[0]):
            raise InputError(
                f"{manifest_file(root)} gives references for '{written_name}', which is no split."
            )
        has_first_reference = layout.has(split, languages[1])
        references = []
        for template in templates:
            path = root / template.replace("{lang}", languages[1])
            if path in layout.texts.get(split, {}).values():
                continue  # it is read already
            if _is_in_other_language(path, languages, has_first_reference):
                layout.passed[path] = Passed(f"not in {languages[1]}")
            else:
                references.append(path)
        layout.references[split] = references


def _is_in_other_language(reference: Path, languages: list[str], has_first_reference: bool) -> bool:
    """Say whether a reference's file name shows that it is not in the target language.

    One manifest serves both directions of a pair, so it may list references in either language.
    If the split has a first reference already, only the source language's code rules a file out,
    since any other two letters may be a translator's initials.
    """
    name = parse_name(reference)
    if not name or not re.fullmatch(r"[a-z]{2}(_\w+)?", name.language):
        return False
    if has_first_reference:
        return name.language == languages[0]
    return name.language != languages[1]


# The last step is to explain what a corpus that cannot be trained on lacks.


def _why_untrainable(
    root: Path, layout: Layout, candidates: _Candidates, languages: list[str]
) -> MissingLanguage | None:
    """Return the error for the first training or validation file that is missing, if any is."""
    for split in ("train", "val"):
        for language in languages:
            if not layout.has(split, language):
                return _missing_file(root, layout, candidates, split, language, "-".join(languages))
    return None


def _missing_file(
    root: Path, layout: Layout, candidates: _Candidates, split: str, language: str, pair: str
) -> MissingLanguage:
    """Return an error that names the file that was expected, and says what is there instead."""
    present_languages = _languages_of_split(layout, candidates, split)
    expected = str(candidates.family).replace("train", split).replace("{lang}", language)
    hint = ""
    if split == "train" and not present_languages:
        expected += f" or, for a test set alone, {expected.replace('train', 'test')},"
        hint = _hint_at_subfolder(root)

    listed_languages = ", ".join(sorted(present_languages)) or "none"
    entries = sorted(path.name for path in root.iterdir() if not path.name.startswith("."))
    listed_entries = ", ".join(entries[:MOST_LISTED_FILES]) or "nothing"
    return MissingLanguage(
        f"The pair {pair} needs {expected} in {layout.folder}, or other names under `splits` in "
        f"{MANIFEST}. Languages found for {split}: {listed_languages}. "
        f"The data folder holds: {listed_entries}.{hint}",
        present_languages if split == "train" else (),
    )


def _languages_of_split(layout: Layout, candidates: _Candidates, split: str) -> set[str]:
    """Return every language that the file names offer for a split, to list in an error."""
    languages = set(layout.texts.get(split, {}))
    for name in candidates.names:
        family = name.family
        if split == "train" and family:
            if family.languages:  # a name such as hindi-train leaves English unsaid
                languages |= {"en", *family.languages}
            elif name.language:
                languages.add(name.language)
        elif candidates.family.split_of(name) == split:
            languages.add(name.language)
    return languages


def _hint_at_subfolder(root: Path) -> str:
    """Return a sentence that points to training files one or two folders down, if there are any."""
    for pattern in ("*/*train*", "*/*/*train*"):
        training_file = next(root.glob(pattern), None)
        if training_file:
            return f" If you mean the corpus in {training_file.parent}, pass that as --data."
    return ""


def _languages_of_test_sets(root: Path, names: list[FileName], manifest: Manifest) -> set[str]:
    """Return the languages of a corpus that has only test sets, so that its pair can be found."""
    languages = {name.language for name in names if split_named(name.stem)}

    templates = list(manifest.splits.values())
    for references in manifest.references.values():
        templates += references
    for template in templates:
        # `Path.glob` refuses an absolute pattern, and the manifest may name any path.
        for path in glob.glob(template.replace("{lang}", "*"), root_dir=root):  # noqa: PTH207
            name = parse_name(root / path)
            if name:
                languages.add(name.language)
    languages.discard("")  # the name of a table gives no language

    for image_list in root.glob(f"*-*/{COMMUTE_IMAGES}"):
        languages.update(image_list.parent.name.split("-"))
    return languages
