"""What a verdict is about: a model that reads real images, and the rivals that it must beat."""

from collections import defaultdict
from dataclasses import dataclass, field

from grid.analysis.seed_groups import SeedGroup
from grid.plan import Key, Plan, system_key, with_control
from mmt.config import Config
from mmt.scoring.significance import ALPHA
from mmt.vision.sources import CONTROLS, parse_features

REGULARISERS = ("weight_decay", "dropout")
TEXT_ONLY, TUNED, WRONG = "text-only", "tuned text-only", "wrong images"
BASELINES = (TEXT_ONLY, TUNED)


@dataclass
class Idea:
    name: str
    system: SeedGroup  # at its best setting
    settings: int = 1  # how many it was tried at
    # By label, each rival at its best setting, after the model's own system that meets it.
    matches: dict[str, tuple[SeedGroup, SeedGroup]] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)  # that belong in the sentence
    warnings: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # that make the verdict `incomplete`
    obstacle: str = ""  # why nothing can be compared yet
    level: float = ALPHA / 2  # one-sided
    looks_left: int = 0


def reads_real_images(config: Config) -> bool:
    return config.images is not None and not parse_features(config.images.features)[0]


def rival_keys(plan: Plan, given: dict[str, str]) -> dict[str, Key]:
    """Of the systems that differ from this one only in what they see."""
    config, labels = plan.resolve(given), {TEXT_ONLY: "text_only"} | {c: c for c in CONTROLS}
    return {k: system_key(plan.resolve(with_control(given, config, v))) for k, v in labels.items()}


def edge_warnings(
    label: str, best: SeedGroup, tried: list[SeedGroup], keys: list[str]
) -> list[str]:
    warnings = []
    for key in keys:
        value, values = best.settings.get(key), {each.settings.get(key, 0) for each in tried}
        is_number = all(type(each) in (int, float) for each in values)
        if is_number and len(values) > 1 and value and value in (min(values), max(values)):
            warnings.append(f"The best {label} {key}, {value:g}, is at the edge of those tried.")
    return warnings


def ideas_of_grid(plan: Plan, systems: dict[Key, SeedGroup]) -> list[Idea]:
    """Where a space lists all its cells, each side takes its best regularisers on validation."""
    families = defaultdict(list)
    for key, system in systems.items():
        families[_family(key)].append(system)
    ideas = []
    for own in families.values():
        if not reads_real_images(own[0].cell.config):
            continue
        idea = Idea(plan.names.of(own[0].cell.config, REGULARISERS), _best(own), len(own))
        if awaited := sum(not (each.done or each.has_ended) for each in own if idea.system.done):
            idea.caveats.append(f"{awaited} of the model's {len(own)} settings are missing")
        for label, key in rival_keys(plan, own[0].cell.given).items():
            if rivals := families.get(_family(key)):
                _add_rival(idea, label, own, rivals, plan)
        ideas.append(idea)
    return ideas


def _add_rival(
    idea: Idea, label: str, own: list[SeedGroup], rivals: list[SeedGroup], plan: Plan
) -> None:
    """The model may not choose among more settings than its rival could."""
    finished = [each for each in rivals if each.done] or rivals
    shared = [each for each in own if _setting(each) in map(_setting, finished) and each.done]
    system, rival = _best(shared or own), _best(rivals)
    tried = sum(bool(each.done) for each in own)
    if rival.done and system.done and len(shared) < tried:
        idea.caveats.append(f"{label} had only {len(shared)} of the model's {tried} settings")
    if rival.done and len(finished) > tried > 0:
        idea.caveats.append(f"{label} had {len(finished)} settings, and the model {tried}")
    if rival.done and (awaited := sum(not (each.done or each.has_ended) for each in rivals)):
        idea.gaps.append(f"{label} has no finished seed at {awaited} of its {len(rivals)} settings")
    if label == TEXT_ONLY and len(rivals) > 1:
        untuned = {k: v for k, v in rival.cell.given.items() if k not in REGULARISERS}
        settings = [plan.resolve(untuned).flat(), system.settings]
        wanted = [tuple(map(flat.get, REGULARISERS)) for flat in settings]
        plain = [each for setting in wanted for each in rivals if _setting(each) == setting]
        idea.matches |= {label: (system, plain[0])} if plain else {}
        idea.warnings += (
            edge_warnings(label, rival, finished, [*REGULARISERS]) if rival.done else []
        )
        label = TUNED
    idea.matches[label] = system, rival


def _family(key: Key) -> Key:
    return frozenset(item for item in key if item[0] not in REGULARISERS)


def _setting(system: SeedGroup) -> tuple[object, ...]:
    return tuple(map(system.settings.get, REGULARISERS))


def _best(family: list[SeedGroup]) -> SeedGroup:
    return max(family, key=SeedGroup.merit)
