"""Does a model see the image, or is it only regularised? The evidence, and one plain sentence."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import mean

from grid.analysis.contrasts import METRICS, Contrast, measure
from grid.analysis.seed_groups import SeedGroup
from grid.plan import Key, Plan, system_key, with_control
from mmt.fusions.lookup import fusion_of
from mmt.vision.sources import CONTROLS, parse_features

REGULARISERS = ("weight_decay", "dropout")
TEXT_ONLY, TUNED, WRONG = "text-only", "tuned text-only", "wrong images"


@dataclass
class Attribution:
    system: SeedGroup
    best_of: int = 0  # how many regularised variants it beat on validation, itself included
    contrasts: dict[str, Contrast] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def sentence(self) -> str:
        sentence = f"{self._dependence()}; {self._gain()}"
        single = any(len(s.results) == 1 for c in self.contrasts.values() for s in (c.a, c.b) if s)
        return sentence + (" (one seed: this holds for these models only)" if single else "")

    @property
    def _audit(self) -> str | None:
        """The verdict on the right images against wrong ones."""
        return self.contrasts[WRONG].verdict("nll") if WRONG in self.contrasts else None

    def _dependence(self) -> str:
        if fusion_of(self.system.cell.config).kind.own_image == "training":
            return "reads no image at test time"
        if self._audit == "better":
            return "depends on the image"
        if self._audit == "equivalent":
            return "ignores the image"
        return "no dependence on the image shown" if self._audit else "not audited"

    def _gain(self) -> str:
        controls = [self.contrasts[name] for name in CONTROLS if name in self.contrasts]
        plain = [self.contrasts[name] for name in (TEXT_ONLY, TUNED) if name in self.contrasts]

        def beats(contrasts: list[Contrast]) -> str:
            won = (m for m in METRICS if all(each.verdict(m) == "better" for each in contrasts))
            return " and ".join(map(str.upper, won)) if contrasts else ""

        if controls and (metrics := beats(controls + plain)):
            if self._audit == "better":
                return f"gains from it in {metrics}"
            return f"beats every control and baseline in {metrics}"
        if metrics := beats(controls):
            return f"beats its controls in {metrics}, but no gain over text-only shown"
        if metrics := beats(plain[:1]):
            doubt = "is not shown to beat its controls" if controls else "has no control"
            return f"beats text-only in {metrics} but {doubt}, so that may be regularisation"
        return "no gain from it shown" if controls or plain else "nothing to measure a gain against"


@dataclass(frozen=True)
class Findings:
    named: list[Contrast]
    attributions: list[Attribution]
    contrasts: list[Contrast]  # all of both, each once


def _family(key: Key) -> Key:
    return frozenset(item for item in key if item[0] not in REGULARISERS)


def _best(family: list[SeedGroup]) -> SeedGroup:
    return max(family, key=lambda system: mean(system.values("val", "bleu")))


def _edges(family: list[SeedGroup]) -> list[str]:
    best, warnings = _best(family).settings, []
    for key in REGULARISERS:
        tried = {system.settings[key] for system in family}
        if len(tried) > 1 and best[key] and best[key] in (min(tried), max(tried)):
            warnings.append(
                f"The best text-only {key}, {best[key]:g}, is at the edge of those tried."
            )
    return warnings


def attribute(plan: Plan, systems: dict[Key, SeedGroup]) -> Findings:
    done = {key: system for key, system in systems.items() if system.results}
    families = defaultdict(list)
    for key, system in done.items():
        families[_family(key)].append(system)
    named = _named(plan, done)
    contrasts = {(contrast.a, contrast.b): contrast for contrast in named}

    attributions = []
    for key, system in done.items():
        cell, own = system.cell, families[_family(key)]
        if cell.config.images is None or parse_features(cell.config.images.features)[0]:
            continue
        attribution = Attribution(system, len(own) if _best(own) is system else 0)
        keys = {
            control: system_key(plan.resolve(with_control(cell.given, cell.config, control)))
            for control in ("text_only", *CONTROLS)
        }
        rivals = {TEXT_ONLY: done.get(keys["text_only"]), TUNED: None}
        if len(family := families.get(_family(keys["text_only"]), [])) > 1:
            rivals[TUNED] = _best(family)
            attribution.warnings += _edges(family)
        rivals |= {control: done.get(keys[control]) for control in CONTROLS}
        if lacking := [
            name for name, rival in rivals.items() if not rival and name != "matched_noise"
        ]:
            attribution.warnings.append(f"Controls that are lacking: {', '.join(lacking)}.")
        for label, rival in [*((k, v) for k, v in rivals.items() if v), (WRONG, None)]:
            contrast = contrasts.setdefault((system, rival), Contrast(label, system, rival))
            attribution.contrasts[label] = contrast
        attributions.append(attribution)

    measure(list(contrasts.values()), plan.space)
    attributions.sort(key=lambda attribution: not attribution.best_of)
    return Findings(named, attributions, list(contrasts.values()))


def _named(plan: Plan, done: dict[Key, SeedGroup]) -> list[Contrast]:
    contrasts, times_named = [], Counter(name for name, _ in plan.comparisons)
    for name, named in plan.comparisons:
        pairs = plan.matches(named)
        # A comparison that matches several systems is not one test, and so is corrected.
        primary = named.primary if len(pairs) == times_named[name] == 1 else None
        contrasts += [
            Contrast(name, done[a], done[b], primary) for a, b in pairs if {a, b} <= done.keys()
        ]
    return contrasts
