"""Name an experiment's corpus, languages and mask, for the methods and the report's first screen.

A well-known corpus is recognised by its text, wherever its folder lies and whatever that is called.
Any other has the `name` of its `corpus.yaml`, and without one we can only quote its folder's name.

A *pair* is a source and a target language, such as `en-de`. A *mask* hides source words, so that a
model needs the image. A *system* is one choice of all the settings but the seed. A *contrastive
set* has each ambiguous sentence twice, with images that call for different translations.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from grid.analysis.contrastive import CONTRASTIVE_SET
from grid.analysis.experiment import Experiment
from grid.report.methods.statements import Statement, Systems, Topic
from grid.report.methods.words import literal, quoted, sentence, value_text
from mmt.data.names import CODES, multi30k_name
from mmt.data.text import letters
from mmt.store.records import HELD_OUT_SET
from mmt.support.console import counted, listed
from mmt.support.files import digest

OPENING_SENTENCES = 8  # of a split, by which its corpus is recognised
LANGUAGE_NAMES = {code: name.capitalize() for name, code in CODES.items()}
MULTI30K_SETS = {
    "test_2016_flickr": "Test2016",
    "test_2017_flickr": "Test2017",
    "test_2017_mscoco": "MSCOCO",
    "test_2018_flickr": "Test2018",
}


@dataclass(frozen=True)
class CorpusName:
    """What a corpus is called."""

    name: str  # short enough for a title
    in_a_paper: str
    is_generated: bool = False  # it has no photos, and its features are made up
    is_named: bool = True  # false if all that we know is its folder


@dataclass(frozen=True)
class KnownCorpus:
    """A corpus that is recognised by the opening of one split, in each of its languages."""

    corpus: CorpusName
    split: str
    openings: frozenset[str]  # as `_opening` hashes them
    training_sentences: int | None = None  # if another number would make it another corpus


MULTI30K = CorpusName("Multi30k", "Multi30k (Elliott et al., 2016)")
COMMUTE = CorpusName("CoMMuTE", "CoMMuTE (Futeral et al., 2023)")
GENERATED = CorpusName(
    "the demo's generated corpus",
    "the generated demonstration corpus of mmt-grid",
    is_generated=True,
)
COMMUTE_ENGLISH = "0a5fae4932d7eb60"
KNOWN_CORPORA = [
    KnownCorpus(
        MULTI30K,
        "val",
        frozenset({"ea4091c6576efb73", "a44738838e209931", "0cde92376fc033b5", "9cd16eab412f95ba"}),
        training_sentences=29_000,
    ),
    KnownCorpus(
        COMMUTE, "test", frozenset({COMMUTE_ENGLISH, "eb4368416ce8ba7c", "f354047df8a346a2"})
    ),
    KnownCorpus(GENERATED, "val", frozenset({"377863a4f21e9192", "d7bdc1fe9100da21"})),
]


def corpus_of(experiment: Experiment) -> CorpusName:
    """Return what the experiment's corpus is called. The user's own name for it comes first."""
    known = _recognised(experiment)
    if name := experiment.corpus_name:
        return CorpusName(name, name, is_generated=known == GENERATED)
    if known:
        return known
    folder = quoted(experiment.data.name)
    return CorpusName(f"the corpus {folder}", f"the corpus {folder}", is_named=False)


def contrastive_set_name(folder: str, sources: Iterable[Sequence[str]]) -> str:
    """Return what a paper would call a contrastive set, given its source lines for each pair."""
    if all(_opening(lines) == COMMUTE_ENGLISH for lines in sources):
        return COMMUTE.in_a_paper
    return f"the contrastive set {quoted(Path(folder).name)}"


def _recognised(experiment: Experiment) -> CorpusName | None:
    """Return the well-known corpus that every language pair of the experiment is from, if any."""
    for known in KNOWN_CORPORA:
        if all(_is_known(known, experiment, pair) for pair in experiment.texts):
            return known.corpus
    return None


def _is_known(known: KnownCorpus, experiment: Experiment, pair: str) -> bool:
    """Say whether both languages of a pair are this corpus's, with all of its training text.

    A subset of a corpus has the same opening, and must not be reported under the corpus's name.
    """
    split = experiment.texts[pair].get(known.split)
    if split is None or split.target is None:
        return False
    if not {_opening(split.source), _opening(split.target)} <= known.openings:
        return False
    sizes = experiment.sizes[pair]
    if known.training_sentences is None or "train" not in sizes:
        return True
    return sizes["train"] + sizes.get(HELD_OUT_SET, 0) == known.training_sentences


def _opening(sentences: Sequence[str]) -> str:
    """Hash a split's first sentences, in a way that neither case nor tokenisation changes."""
    return digest([letters(line) for line in sentences[:OPENING_SENTENCES]])


def pair_name(pair: str) -> str:
    """Spell out a pair, as in "English to German". Return "" if a language is not known."""
    source, target = pair.split("-")
    return f"{_language_name(source)} to {_language_name(target)}" if source and target else ""


def _language_name(code: str) -> str:
    """Spell out a language, with any region or script. One that we cannot name keeps its code."""
    language, _, variant = code.partition("_")
    if language not in LANGUAGE_NAMES:
        return code
    name = LANGUAGE_NAMES[language]
    return f"{name} ({variant.upper()})" if variant else name


def sets_name(experiment: Experiment, splits: Sequence[str]) -> str:
    """Name several held-out sets, as in "the validation set and Test2016"."""
    known_names = {CONTRASTIVE_SET: "the contrastive set"}
    # To a system that was trained elsewhere, the corpus's validation set is one more test set.
    validates = any(system.traits.trains for system in experiment.design.systems.values())
    if validates:
        known_names["val"] = "the validation set"
    if set(splits) <= {*known_names, "test"}:
        known_names["test"] = "the test set"
    if _recognised(experiment) == MULTI30K:
        for split in splits:
            if multi30k_name(split) in MULTI30K_SETS:
                known_names[split] = MULTI30K_SETS[multi30k_name(split)]

    names = [known_names[split] for split in splits if split in known_names]
    others = [quoted(split) for split in splits if split not in known_names]
    if others:
        names.append(f"the {'sets' if len(others) > 1 else 'set'} {listed(others)}")
    return listed(names)


def hidden_words(mask: str) -> str:
    """Say which source words a value of the key `mask` hides, or return "" if it hides none."""
    kind, _, argument = value_text("mask", mask).partition(":")
    if kind == "keep" and argument == "0":
        return "all the words of each source sentence"
    if kind == "keep":
        kept = "word" if argument == "1" else f"{argument} words"
        return f"all but the first {kept} of each source sentence"
    return {
        "none": "",
        "colors": "the colour words of the source",
        "people": "the source's words for people",
        "words": f"the source words listed in {argument}",
        "positions": f"the source words at the positions listed in {argument}",
    }[kind]


def mask_statements(mask: str, trains: bool) -> list[Statement]:
    """Return what a system says of its mask, if it has one."""
    hidden = hidden_words(mask)
    if not hidden:
        return []
    clause = f"{literal(hidden)} were hidden behind a mask token"
    if trains:
        clause += ", in training and at test time"
    return [Statement(Topic.MASK, clause)]


def held_out_sentence(experiment: Experiment) -> str:
    """Say what was taken from the training set to be tested on, or return "" if nothing was.

    The setting `min_test_sentences` asks for such a set. The page and the terminal show this
    sentence.
    """
    sizes = set()
    for splits in experiment.sizes.values():
        if HELD_OUT_SET in splits:
            sizes.add(splits[HELD_OUT_SET])
    systems = experiment.design.systems.values()
    # A corpus may have a set of that name of its own.
    is_asked_for = any(system.settings.get("min_test_sentences") for system in systems)
    if not (sizes and is_asked_for):
        return ""
    count = " or ".join(f"{size:,}" for size in sorted(sizes))
    return (
        f"The test set {quoted(HELD_OUT_SET)} is {count} sentences that were taken out of the "
        "training set, whole images at a time."
    )


def data_sentences(experiment: Experiment, systems: Systems) -> list[str]:
    """Say what these finished systems were trained and scored on."""
    corpus = corpus_of(experiment)
    pairs = []
    for pair in dict.fromkeys(system.settings["pair"] for system in systems):
        of_pair = [system for system in systems if system.settings["pair"] == pair]
        sizes = f"with {_sizes(experiment, pair, of_pair)}"
        pairs.append(f"translating from {pair_name(pair)}, {sizes}" if pair_name(pair) else sizes)
    sentences = [sentence(f"we used {corpus.in_a_paper}, {'; and '.join(pairs)}")]
    if held_out_sentence(experiment):
        sentences.append(
            f"The set {quoted(HELD_OUT_SET)} was taken out of the training set, whole images at a "
            "time, to be tested on."
        )
    return sentences


def _sizes(experiment: Experiment, pair: str, systems: Systems) -> str:
    """Give the size of each split that these systems used, as in "29,000 training sentences"."""
    sizes = experiment.sizes[pair]
    scored: set[str] = set()
    for group in systems:
        scored.update(group.splits)
    any_trained = any(group.traits.trains for group in systems)
    parts = []
    for split, size in sizes.items():
        if split == "train" and any_trained:
            parts.append(counted(size, "training sentence"))
        elif split == "val" and any_trained:
            parts.append(counted(size, "validation sentence"))
        elif split == "test" and split in scored:
            parts.append(counted(size, "test sentence"))
        elif split in scored:
            parts.append(f"{counted(size, 'sentence')} in {sets_name(experiment, [split])}")
    return listed(parts)


@dataclass(frozen=True)
class Subject:
    """What an experiment was run on, in the few words that head its report."""

    corpus: str
    pairs: str  # "" for output files whose languages were not given
    mask: str  # a clause, or "" if no word is hidden from any system
    is_generated: bool
    is_named: bool  # false if the corpus is known only by its folder
    held_out: str  # a sentence, or "" if no test set was taken from training

    @classmethod
    def of(cls, experiment: Experiment) -> "Subject":
        """Gather an experiment's subject. It needs no finished run."""
        corpus = corpus_of(experiment)
        return cls(
            corpus=corpus.name,
            pairs=listed([pair_name(pair) for pair in experiment.sizes]),
            mask=_mask_clause(experiment),
            is_generated=corpus.is_generated,
            is_named=corpus.is_named,
            held_out=held_out_sentence(experiment),
        )

    @property
    def title(self) -> str:
        """The corpus, the languages and any mask, in one line."""
        title = f"{self.pairs}, on {self.corpus}" if self.pairs else f"On {self.corpus}"
        return f"{title}; {self.mask}" if self.mask else title


def _mask_clause(experiment: Experiment) -> str:
    """Say for the page's heading which source words are hidden, or return "" if none are."""
    masks = {system.settings["mask"] for system in experiment.design.systems.values()}
    if masks == {"none"}:
        return ""
    if len(masks) == 1:
        return f"{hidden_words(masks.pop())} are hidden"
    if "none" not in masks:
        return "source words are hidden, by a mask that depends on the system"
    return "source words are hidden from some of the systems"
