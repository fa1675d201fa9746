"""Join what each system says of itself into sentences that are true of the whole experiment.

Each system makes `Statement`s, such as "translations came from beam search of width {beam}". A
statement that all the systems make becomes a plain sentence. One that only some make is prefixed
with who they are: "For the LSTM systems, ...". So no system's setting is stated for another.

A *system* is one choice of all the settings but the seed, and a `SeedGroup` holds its runs. A *key*
is one setting, and it is *swept* if it differs among the experiment's systems. Each system's
*account* (see `account.py`) supplies its statements and its groups, and `Methods` calls `joined`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from string import Formatter

from grid.analysis.experiment import SeedGroup
from grid.report.methods.words import either, quoted, sentence, value_text
from mmt.support.console import listed

Systems = Sequence[SeedGroup]

# A group is a noun phrase for some systems. Its last word is singular if it has one member.
ALL = "all {systems}"
TRAINED = "the trained {systems}"
MOST_NAMED = 4  # groups and systems, in the prefix of one sentence
MOST_PARTS = 3  # for which one statement is made separately


class Topic(IntEnum):
    """The parts of the paragraph that systems speak of, in the order in which they are told."""

    MASK = auto()
    MODEL = auto()
    FUSION = auto()
    IMAGES = auto()
    CONTROLS = auto()
    TRAINING = auto()
    FURTHER_TRAINING = auto()
    SEEDS = auto()
    DECODING = auto()
    WRONG_IMAGES = auto()


@dataclass(frozen=True)
class Statement:
    """One thing that a system says of itself, as a clause without a capital or a full stop.

    `words` is a template, in which `{key}` stands for that setting's value. To tell what happened
    in the runs, it is instead a function that returns such a template, given all the systems that
    make this statement. `about` is the group that the words themselves speak of: "the Transformer
    had 4 layers" needs no prefix if every Transformer says it. Systems whose statements are equal
    are described together, so `variant` keeps apart those that one function cannot word at once.
    """

    topic: Topic
    words: str | Callable[[Systems], str]
    about: str = ALL
    variant: Hashable = None

    def template(self, systems: Systems) -> str:
        """Return the clause for these systems, with `{key}` still in place of each value."""
        return self.words if isinstance(self.words, str) else self.words(systems)


class Groups:
    """The groups of an experiment's systems, with which a sentence says whom it means.

    Accounts name the *natural* groups, such as the LSTMs. Besides those, the systems with one
    value of a swept key are a group, which serves where no natural one does.
    """

    def __init__(self, natural_groups: Mapping[SeedGroup, Sequence[str]]) -> None:
        self._natural: dict[str, set[SeedGroup]] = defaultdict(set)
        self._swept: dict[str, set[SeedGroup]] = defaultdict(set)
        for system, groups in natural_groups.items():
            for group in [ALL, *groups]:
                self._natural[group].add(system)
            for key in system.experiment.design.varying:
                if key in system.settings:
                    value = value_text(key, system.settings[key])
                    self._swept[f"the {{systems}} with {key}={value}"].add(system)

    def are_exactly(self, group: str, systems: Systems) -> bool:
        """Say whether a natural group consists of these systems and no others."""
        return self._natural.get(group) == set(systems)

    def are_natural(self, parts: Iterable[Systems]) -> bool:
        """Say whether each part is one whole natural group."""
        return all(set(part) in self._natural.values() for part in parts)

    def name(self, systems: Systems) -> str | None:
        """Return a phrase for just these systems, such as "the LSTM systems" or "all but ...".

        Return None if that would take more than `MOST_NAMED` names.
        """
        names = self._names(systems)
        others = [system for system in self._natural[ALL] if system not in systems]
        if len(names) > 1 and self.are_natural([others]):
            return f"all but {self._names(others)[0]}"
        return listed(names) if len(names) <= MOST_NAMED else None

    def _names(self, systems: Systems) -> list[str]:
        """Cover the systems with the largest groups that fit, and name any that are left over."""
        unnamed = set(systems)
        names = []
        groups = [*self._natural.items(), *self._swept.items()]
        for group, members in sorted(groups, key=lambda entry: -len(entry[1])):
            if members <= unnamed:
                noun = "systems" if len(members) > 1 else "system"
                names.append(group.replace("{systems}", noun))
                unnamed -= members
        for system in systems:
            if system in unnamed:
                names.append(quoted(system.experiment.space.display(system.name)))
        return names


def joined(
    statements_of_system: Mapping[SeedGroup, Sequence[Statement]], groups: Groups
) -> dict[Topic, list[str]]:
    """Return the sentences of each topic, in which every statement stands once."""
    systems_by_statement: dict[Statement, list[SeedGroup]] = defaultdict(list)
    for system, statements in statements_of_system.items():
        for statement in statements:
            systems_by_statement[statement].append(system)

    # By topic and then by prefix, so that what the same systems say stands together.
    clauses: dict[Topic, dict[str, list[str]]] = {topic: defaultdict(list) for topic in Topic}
    for statement, systems in systems_by_statement.items():
        for part in _parts_to_tell_apart(statement, systems, groups):
            prefix = _prefix(statement, part, groups)
            clauses[statement.topic][prefix].append(_filled(statement.template(part), part))

    return {topic: _sentences(by_prefix) for topic, by_prefix in clauses.items()}


def _parts_to_tell_apart(statement: Statement, systems: Systems, groups: Groups) -> list[Systems]:
    """Split the systems by the values that they put into a statement, where that reads better.

    It reads better if the parts are a few natural groups, such as the LSTMs and the Transformers.
    Otherwise the systems stay together, and the sentence lists the values, as in "weight decay 0 or
    0.1".
    """
    parts = split_by_values(_keys_in(statement.template(systems)), systems)
    return parts if len(parts) <= MOST_PARTS and groups.are_natural(parts) else [systems]


def split_by_values(keys: Sequence[str], systems: Systems) -> list[Systems]:
    """Split the systems into parts whose members have the same value for each of the keys."""
    by_values: dict[tuple[str, ...], list[SeedGroup]] = defaultdict(list)
    for system in systems:
        values = tuple(value_text(key, system.settings[key]) for key in keys)
        by_values[values].append(system)
    return list(by_values.values())


def _prefix(statement: Statement, systems: Systems, groups: Groups) -> str:
    """Return the words that limit a statement to these systems, or "" if it needs none."""
    if groups.are_exactly(statement.about, systems) or groups.are_exactly(ALL, systems):
        return ""
    name = groups.name(systems) or f"{len(systems)} of the systems"
    return f"for {name}, "


def _filled(template: str, systems: Systems) -> str:
    """Put the systems' settings into a template. Where they differ, each value is given."""
    values = {key: values_of(key, systems) for key in _keys_in(template)}
    clause = template.format_map({key: either(texts) for key, texts in values.items()})
    if any(len(texts) > 1 for texts in values.values()):
        return f"{clause}, depending on the system"
    return clause


def values_of(key: str, systems: Systems) -> list[str]:
    """List the distinct values that these systems have for a key, with numbers in rising order."""
    values = [system.settings[key] for system in systems]
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    return list(dict.fromkeys(value_text(key, value) for value in values))


def _keys_in(template: str) -> list[str]:
    """List the settings whose values a template asks for."""
    return [key for _, key, _, _ in Formatter().parse(template) if key]


def _sentences(clauses_by_prefix: Mapping[str, list[str]]) -> list[str]:
    """Make sentences of one topic's clauses.

    Clauses with the same prefix share one sentence, so that the prefix is said once.
    """
    sentences = []
    for prefix, clauses in clauses_by_prefix.items():
        if prefix:
            sentences.append(sentence(prefix + "; ".join(clauses)))
        else:
            sentences += map(sentence, clauses)
    return sentences
