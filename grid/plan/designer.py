"""From a space to its design: every system that it can come to, resolved and without duplicates."""

from collections.abc import Iterator, Mapping
from itertools import chain, count, islice
from typing import Any

from pydantic_core import to_jsonable_python

from grid.design import REGULARISERS, Arm, Design, NamedComparison, RecordedMetric, System
from grid.papers.recipes import departures
from grid.space import MAX_CELLS, Named, Space
from mmt.config import TrialConfig
from mmt.errors import InputError
from mmt.plugins.lookup import Sources
from mmt.resolve import option_keys
from mmt.scoring.verdict import TEXT_ONLY
from mmt.store.names import name_from, words_of_systems
from mmt.store.records import Judged
from mmt.support.files import digest
from mmt.support.paths import ELIDED, absolute_path_of
from mmt.trial.kinds import contrastive_keys, kind_of, resolve_trial
from mmt.vision.sources import CONTROLS, format_features, parse_features

FIRST_TUNING_SEED = 1001
Given = dict[str, str]  # keys as they were typed


class Designer:
    def __init__(self, space: Space, overrides: dict[str, list[str]], sources: Sources) -> None:
        """Plug-ins are read once, into `sources`, so an edit meanwhile changes nothing."""
        self.space, self.overrides, self.sources = space, overrides, sources
        self.spellings: dict[str, list[Given]] = {}  # by system, the keys that come to it
        self._configs: dict[frozenset[tuple[str, str]], TrialConfig] = {}
        self._listed: dict[tuple[str, int], Given] = {}  # by system and seed
        named = dict.fromkeys(space.keys_and_values(overrides))
        self._known = set().union(*(option_keys(key, value, sources) for key, value in named))
        for given in space.settings(overrides):
            for keys in [given, *self._controls(given)]:
                self._listed.setdefault((self._add(keys), self.resolve(keys).system.seed), keys)
        seeds, looks = space.fresh_seeds(overrides)
        self._looks = list(looks) if space.is_adaptive else []
        self._seeds = self._fresh_seeds(seeds) if space.is_adaptive else []
        unused = (seed for seed in count(FIRST_TUNING_SEED) if seed not in self._seeds)
        self._tuning_seeds = list(islice(unused, space.tuning.seeds))
        self.arms = self._make_arms()

    def resolve(self, given: Given) -> TrialConfig:
        if (key := frozenset(given.items())) not in self._configs:
            if named := self.space.contrastive:
                given = contrastive_keys(named.data, named.images, named.weights) | given
            self._configs[key] = resolve_trial(given, self._known, self.sources)
        return self._configs[key]

    def given(self, system: str, seed: int) -> Given:
        return self._listed.get((system, seed)) or self.spellings[system][0] | {"seed": str(seed)}

    def _settings(self, given: Given) -> dict[str, Any]:
        flat = to_jsonable_python(self.resolve(given).flat())
        return {key: value for key, value in flat.items() if key != "seed"}

    def _id(self, given: Given) -> str:
        return digest(self._settings(given))

    def _family(self, given: Given) -> str:
        return digest({k: v for k, v in self._settings(given).items() if k not in REGULARISERS})

    def _add(self, given: Given) -> str:
        self.spellings.setdefault(system := self._id(given), []).append(given)
        return system

    def _controls(self, given: Given) -> Iterator[Given]:
        if self.resolve(given).images:
            yield from (self._with_control(given, control) for control in self.space.controls)

    def _with_control(self, given: Given, control: str) -> Given:
        """The keys of a control for a system that reads images."""
        config = self.resolve(given)
        assert config.images is not None
        if control == "untouched" and (keys := kind_of(config).traits(config).untouched):
            return given | {"fusion": "none", "objective": "mle", **keys}
        if control in ("text_only", "untouched"):
            return given | {"fusion": "none"}
        return given | {
            "features": format_features(control, parse_features(config.images.features)[1])
        }

    def _fresh_seeds(self, typed: list[str]) -> list[int]:
        seeds = [self.resolve({"seed": seed}).system.seed for seed in typed]
        if len(set(seeds)) < len(seeds):
            raise InputError("A seed is given twice.")
        return seeds

    def _make_arms(self) -> dict[str, Arm]:
        seeds: dict[str, list[int]] = {}
        for system, seed in self._listed:
            seeds.setdefault(system, []).append(seed)
        tuned = self.space.tuned_settings(self.overrides)
        most = len(seeds) * (len(tuned) * self.space.tuning.seeds + len(self._seeds))
        if self.space.is_adaptive and most > MAX_CELLS:
            raise InputError(f"It could come to more than the limit of {MAX_CELLS:,} cells.")
        return {
            system: self._arm(system, self._seeds or listed_seeds, tuned)
            for system, listed_seeds in seeds.items()
        }

    def _arm(self, system: str, seeds: list[int], tuned: list[Given]) -> Arm:
        given = self.spellings[system][0]
        config, rivals = self.resolve(given), {}
        if kind_of(config).traits(config).judged == Judged.AGAINST_RIVALS:
            controls = {TEXT_ONLY: "text_only"} | {control: control for control in CONTROLS}
            rivals = {
                k: self._family(self._with_control(given, control))
                for k, control in controls.items()
            }
        return Arm(
            system=system,
            choices=list(dict.fromkeys(self._add(given | setting) for setting in tuned)),
            seeds=seeds,
            family=self._family(given),
            is_plain=system == self._id({k: v for k, v in given.items() if k not in REGULARISERS}),
            text_only=self._id(self._with_control(given, "text_only")) if config.images else None,
            rivals=rivals,
        )

    def first_cells(self) -> list[tuple[str, int, bool]]:
        """The system and seed of each cell that no result decides, and whether it is for tuning."""
        if not self.space.is_adaptive:
            return [(system, seed, False) for system, seed in self._listed]
        cells: list[tuple[int, tuple[str, int, bool]]] = []
        for arm in self.arms.values():
            seeds = self._tuning_seeds[:1] if arm.is_tuned else self._seeds[: self._looks[0]]
            cells += enumerate(
                (choice, seed, arm.is_tuned) for choice in arm.choices for seed in seeds
            )
        # Arm by arm within each setting or seed, so that rivals finish together.
        return [cell for _, cell in sorted(cells, key=lambda numbered: numbered[0])]

    def design(self, metrics: list[RecordedMetric], primary: str) -> Design:
        configs = {system: self.resolve(given[0]) for system, given in self.spellings.items()}
        settings = {system: self._settings(given[0]) for system, given in self.spellings.items()}
        set_keys = (key for spellings in self.spellings.values() for key in chain(*spellings))
        labelled = [
            (settings[system], _short_paths(settings[system]) | config.labels)
            for system, config in configs.items()
        ]
        words, varying = words_of_systems(labelled, set_keys)
        if "min_test_sentences" in varying:
            raise InputError(
                "min_test_sentences decides what is compared on, so it takes one value."
            )
        systems = {
            system: System(
                id=system,
                settings=settings[system],
                words=its_words,
                name=name_from(its_words, varying),
                traits=kind_of(config).traits(config),
                code={key: plug_in.identity for key, plug_in in config.plug_ins.items()},
                departures=departures(settings[system]),
            )
            for (system, config), its_words in zip(configs.items(), words, strict=True)
        }
        return Design(
            systems=systems,
            arms=self.arms,
            comparisons=self._comparisons(),
            metrics=metrics,
            primary=primary,
            varying=varying,
            tuned=list(self.space.tuned(self.overrides)),
            tuning_seeds=self._tuning_seeds,
            looks=self._looks,
        )

    def _comparisons(self) -> list[NamedComparison]:
        found = []
        for label, named in self.space.comparisons.items():
            pairs = [
                pair
                for comparison in self._following_fusion(named)
                for pair in self._matches(comparison)
            ]
            # A comparison that matches several systems is not one test, and so is corrected.
            found.append(NamedComparison(label, named.primary if len(pairs) == 1 else None, pairs))
        return found

    def _following_fusion(self, named: Named) -> list[Named]:
        """A comparison about a fusion is about the one that `--set` has put in its place."""
        given, sides = next(iter(self._listed.values())), {"a": named.a, "b": named.b}

        def fusion_with(keys: Mapping[str, str]) -> str | None:
            config = self.resolve({**given, **keys})
            return config.flat()["fusion"] if config.images else None

        fused = {name: fusion_with(side) for name, side in sides.items() if "fusion" in side}
        old = next(filter(None, fused.values()), None)
        chosen = (fusion_with({"fusion": fusion}) for fusion in self.overrides.get("fusion", []))
        fusions = [fusion for fusion in chosen if fusion]
        if not (old and fusions) or old in fusions:
            return [named]
        stale = [name for name in fused if fused[name] == old]
        return [
            named.model_copy(update={name: sides[name] | {"fusion": fusion} for name in stale})
            for fusion in fusions
        ]

    def _matches(self, named: Named) -> list[tuple[str, str]]:
        pairs = []
        for system in self.arms:
            a, b = (self._id(self.spellings[system][0] | side) for side in (named.a, named.b))
            if a == system != b and b in self.arms:
                pairs.append((a, b))
        return pairs


def _short_paths(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return what a system's name shows for each value that is an absolute path."""
    labels = {}
    for key, value in settings.items():
        if path := absolute_path_of(value):
            prefix = value.partition("/")[0]
            labels[key] = prefix + ELIDED + path.name
    return labels
