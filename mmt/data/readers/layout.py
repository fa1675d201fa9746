"""Where each split of a corpus lies, and why other files beside them are not read."""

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

TEXT_FOLDER = Path("data/task1/tok")
INFIX = ".lc.norm.tok."
ROW_INDICES = (
    ".vision"  # Wu et al.'s release gives each line's row of features in <split>.vision.en
)
COMMUTE_IMAGES = "img.order"
ONLY_AUDITED = "This corpus has no training set, so it can be audited, and not trained on."
Files = dict[str, dict[str, Path]]  # by split, then language


class Passed(NamedTuple):
    reason: str
    surprising: bool = False  # it was probably meant to be read


@dataclass
class Layout:
    folder: Path
    texts: Files = field(default_factory=dict)
    tables: dict[str, list[Path]] = field(default_factory=dict)  # each split's shards
    references: dict[str, list[Path]] = field(default_factory=dict)  # further ones
    rows: dict[str, Path] = field(default_factory=dict)
    passed: dict[Path, Passed] = field(default_factory=dict)
    images: dict[str, Path] = field(default_factory=dict)  # lists that belong to this layout
    incorrect: dict[str, Path] = field(default_factory=dict)  # a contrastive set's translations
    untrainable: MissingLanguage | None = None  # why nothing can be trained, only audited

    def has(self, split: str, language: str) -> bool:
        return split in self.tables or language in self.texts.get(split, {})


def find_layout(root: Path, languages: list[str], manifest: Manifest) -> Layout:
    check_data(root)
    if folder := commute_folder(root, languages):
        return _commute_layout(folder, languages)
    folder, names, family = _choose(root, languages, manifest)
    layout = Layout(folder)
    _gather(layout, names, family, languages)
    _follow_manifest(layout, root, languages, manifest)
    for split, paths in layout.references.items():  # test.de.0 and test.de.1, with no test.de
        if paths and split in layout.texts and not layout.has(split, languages[1]):
            layout.texts[split][languages[1]] = paths.pop(0)
    wanted = ((split, language) for split in ("train", "val") for language in languages)
    if lacking := next((need for need in wanted if not layout.has(*need)), None):
        layout.untrainable = _missing(root, layout, names, family, *lacking, "-".join(languages))
        held_out = {*layout.texts, *layout.tables} - {"train"}
        is_test_set = any(all(layout.has(s, language) for language in languages) for s in held_out)
        if "train" in {*layout.texts, *layout.tables} or any(name.family for name in names):
            raise layout.untrainable
        if not is_test_set:
            layout.untrainable.found = sorted(_languages_named(root, names, manifest))
            raise layout.untrainable
        layout.untrainable = MissingLanguage(f"{ONLY_AUDITED} {layout.untrainable}")
    return layout


def commute_folder(root: Path, languages: list[str]) -> Path | None:
    """The pair's folder, if `root` is one of CoMMuTE's or holds them."""
    for folder in (root, root / "-".join(languages)):
        texts = [folder / f"src.{languages[0]}", folder / f"incorrect.{languages[-1]}"]
        if (folder / COMMUTE_IMAGES).is_file() or all(path.is_file() for path in texts):
            return folder
    return None


def _commute_layout(folder: Path, languages: list[str]) -> Layout:
    source, target = languages
    texts = {source: folder / f"src.{source}", target: folder / f"correct.{target}"}
    for path in (path for path in texts.values() if not path.is_file()):
        found = (path.suffix[1:] for name in ("src.*", "correct.*") for path in folder.glob(name))
        raise MissingLanguage(f"The pair {source}-{target} needs {path}.", found)
    image_list = folder / COMMUTE_IMAGES  # a set that comes with features needs none
    return Layout(
        folder,
        texts={"test": texts},
        images={"test": image_list} if image_list.is_file() else {},
        incorrect={"test": folder / f"incorrect.{target}"},
        untrainable=MissingLanguage(ONLY_AUDITED),
    )


def _languages_named(root: Path, names: list[FileName], manifest: Manifest) -> set[str]:
    """Those of a corpus that has only test sets."""
    references = (path for paths in manifest.references.values() for path in paths)
    patterns = (path.replace("{lang}", "*") for path in [*manifest.splits.values(), *references])
    paths = (Path(path) for pattern in patterns for path in glob.glob(pattern, root_dir=root))  # noqa: PTH207  (any path)
    named = [
        *(name for name in names if split_named(name.stem)),
        *filter(None, (parse_name(root / path) for path in paths)),
    ]
    pairs = (path.parent.name.split("-") for path in root.glob(f"*-*/{COMMUTE_IMAGES}"))
    return {name.language for name in named if name.language}.union(*pairs)


def _choose(
    root: Path, languages: list[str], manifest: Manifest
) -> tuple[Path, list[FileName], Family]:
    """The training files decide in which folder, and by which names, the others are looked for."""
    multi30k = (root / TEXT_FOLDER).is_dir()
    folder, usual = (root / TEXT_FOLDER, Family("", INFIX[:-1])) if multi30k else (root, Family())
    names = names_in(folder)
    if template := manifest.splits.get("train"):
        own = parse_name(root / template.replace("{lang}", languages[0]))
        alike = usual if "{lang}" in template else Family(table=format_of(Path(template)))
        for plain in (alike, usual):
            if any(split_named(plain.middle(name) or "") == "val" for name in names):
                return folder, names, plain
        has_val = "val" in map(canonical, manifest.splits)
        return folder, names, alike if has_val or not own or not own.family else own.family
    pairs = ["-".join(languages), "-".join(languages[::-1])]
    inner = [] if multi30k else ["tok", "task1/tok", *pairs, "data", "default"]
    of_other_pairs = []  # so that the message can say which languages there are
    for place in [folder, *(root / name for name in inner)]:
        found = names if place == folder else names_in(place)
        if family := _training_family(found, languages, usual):
            return place, found, family
        if any(name.family for name in found):
            of_other_pairs.append((place, found, usual))
    if of_other_pairs:
        return of_other_pairs[0]
    tables = (name.table for name in names if name.table and split_named(name.stem))
    has_text = any(name.language in languages for name in names)
    return folder, names, usual if has_text else Family(table=next(tables, ""))


def _training_family(names: list[FileName], languages: list[str], usual: Family) -> Family | None:
    def rank(family: Family) -> tuple[int, ...]:
        form = FORMATS.index(family.table) + 1 if family.table else 0
        is_bare = not family.prefix and not family.suffix
        return family != usual, not is_bare, not family.languages, form

    def has_pair(family: Family) -> bool:
        found = {name.language for name in names if name.family == family}
        is_other = family != usual and family.languages - {"en", *languages}
        return not is_other and bool(family.table or found.issuperset(languages))

    families = sorted(filter(has_pair, {n.family for n in names if n.family}), key=rank)
    if len(families) > 1 and rank(families[0]) == rank(families[1]):
        first, second = sorted(map(str, families[:2]))
        raise InputError(
            f"In {names[0].path.parent}, both {first} and {second} could be the training set. "
            f'Choose in {MANIFEST}: `splits: {{train: "{first}"}}`. Use * to join tables.'
        )
    return families[0] if families else None


def _gather(layout: Layout, names: list[FileName], family: Family, languages: list[str]) -> None:
    others = {each for name in names if (each := name.family) and each != family}
    indices = family._replace(suffix=family.suffix + ROW_INDICES)
    unnamed = f"no split is named like this beside {family}; add it to `splits` in {MANIFEST}"

    def is_unusual(name: FileName) -> tuple[bool, int]:
        """Of rivals, the plainest name is read."""
        word = family.middle(name) or ""
        is_plain = name.path.name.removesuffix(".gz") == f"{name.stem}.{name.language}"
        return not (is_plain and re.fullmatch(SPLIT_NAME, word)), name.reference or 0

    for name in sorted(names, key=is_unusual):
        word, path = family.middle(name) or "", name.path
        split = split_named(word)
        if owner := split_named(indices.middle(name) or ""):
            layout.rows.setdefault(owner, path)
        elif name.language and name.language not in languages:
            if split or len(name.language) == 2:  # other endings are seldom languages
                layout.passed[path] = Passed(f"not in a language of {'-'.join(languages)}")
        elif versions := [other for other in others if _is_version(name, other, family)]:
            own = split_named(versions[0].middle(name) or "")
            is_read = any(split_named(family.middle(other) or "") == own for other in names)
            reason = f"another version of the corpus than {family}"
            layout.passed[path] = Passed(reason) if is_read else Passed(unnamed, True)
        elif not split:
            looks_like_text = name.language or re.search("train|test|dev|val", name.stem.lower())
            is_word_list = re.search("dict|vocab", name.stem.lower())
            layout.passed[path] = Passed(unnamed, bool(looks_like_text and not is_word_list))
        elif name.table:
            _add_table(layout, split, name, names)
        elif name.reference is not None:
            if name.language == languages[1]:
                layout.references.setdefault(split, []).append(path)
        elif (first := layout.texts.setdefault(split, {}).setdefault(name.language, path)) != path:
            is_copy = first.name == path.name.removesuffix(".gz")
            if not is_copy and not is_unusual(name)[0]:
                raise InputError(f"{first} and {path} could both be the validation set. Keep one.")
            layout.passed[path] = Passed(f"{first.name} is read instead", not is_copy)


def _is_version(name: FileName, other: Family, chosen: Family) -> bool:
    """`test.bert.en` is no test set of its own where there is a `train.bert.en`."""
    word, own = other.middle(name) or "", chosen.middle(name) or ""
    if re.fullmatch(SPLIT_NAME, own) or (split_named(own) and len(own) <= len(word)):
        return False
    return bool(split_named(word))


def _add_table(layout: Layout, split: str, name: FileName, names: list[FileName]) -> None:
    shards, unpacked = layout.tables.setdefault(split, []), name.path.with_suffix("")
    if name.path.suffix == ".gz" and unpacked in shards:
        layout.passed[name.path] = Passed(f"{unpacked.name} is read instead")
        return
    first = next((other for other in names if other.path in shards[:1]), name)
    if first.stem != name.stem or (shards and not re.search(r"\d{4}", first.path.name)):
        raise InputError(f"{first.path} and {name.path} could both be {split}. Keep one.")
    layout.tables[split] = in_natural_order([*shards, name.path])


def _follow_manifest(layout: Layout, root: Path, languages: list[str], manifest: Manifest) -> None:
    file = manifest_file(root)
    for given, template in manifest.splits.items():
        split, is_table = canonical(given), "{lang}" not in template
        is_usable = not is_table or format_of(Path(template)) in FORMATS
        if not is_usable or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", given):
            raise InputError(
                f"{file}: write '{given}' like `train: news.{{lang}}.txt` or `train: news.tsv`."
            )
        replaced = [*layout.texts.pop(split, {}).values(), *layout.tables.pop(split, [])]
        layout.passed |= dict.fromkeys(replaced, Passed(f"{file.name} names another {split}"))
        paths = {language: root / template.replace("{lang}", language) for language in languages}
        if is_table:
            path = root / template
            layout.tables[split] = in_natural_order(list(path.parent.glob(path.name)))
        else:
            layout.texts[split] = {key: path for key, path in paths.items() if path.exists()}
        if not (layout.texts.get(split) or layout.tables.get(split)):
            raise InputError(f"{file} names {paths[languages[0]]}, which is missing.")
    for given, templates in manifest.references.items():
        if not layout.has(split := canonical(given), languages[0]):
            raise InputError(f"{file} gives references for '{given}', which is no split.")
        more = [root / template.replace("{lang}", languages[1]) for template in templates]
        more = [path for path in more if path not in layout.texts.get(split, {}).values()]
        has_first = layout.has(split, languages[1])
        others = [path for path in more if _is_in_other_language(path, languages, has_first)]
        layout.passed |= dict.fromkeys(others, Passed(f"not in {languages[1]}"))
        layout.references[split] = [path for path in more if path not in others]


def _is_in_other_language(reference: Path, languages: list[str], has_first: bool) -> bool:
    """Going by its name. Beside a first reference, only the source's code is taken as a sign."""
    name = parse_name(reference)
    if not name or not re.fullmatch(r"[a-z]{2}(_\w+)?", name.language):
        return False
    return name.language == languages[0] if has_first else name.language != languages[1]


def _missing(
    root: Path,
    layout: Layout,
    names: list[FileName],
    family: Family,
    split: str,
    language: str,
    pair: str,
) -> MissingLanguage:
    found = set(layout.texts.get(split, {}))
    for name in names:
        if split == "train" and (own := name.family):
            found |= {"en", *own.languages} if own.languages else {name.language} - {""}
        elif split_named(family.middle(name) or "") == split:
            found.add(name.language)
    example = str(family).replace("train", split).replace("{lang}", language)
    beside = ", ".join(sorted(p.name for p in root.iterdir() if not p.name.startswith("."))[:12])
    training = (path for depth in ("*/", "*/*/") for path in root.glob(f"{depth}*train*"))
    below = None if found or split != "train" else next(training, None)
    hint = f" If you mean the corpus in {below.parent}, pass that as --data." if below else ""
    if split == "train" and not found:
        example += f" or, for a test set alone, {example.replace('train', 'test')},"
    return MissingLanguage(
        f"The pair {pair} needs {example} in {layout.folder}, or other names under `splits` in "
        f"{MANIFEST}. Languages found for {split}: {', '.join(sorted(found)) or 'none'}. "
        f"The data folder holds: {beside or 'nothing'}.{hint}",
        found if split == "train" else (),
    )
