"""From a space to its design: every system that it can come to, resolved and without duplicates.

A space gives keys as text, and different text may mean the same system: a key may have its default
value, or not apply. So each set of typed keys is resolved into a config, and a system's id is a
hash of that. The designer adds the controls, finds each model's rivals, and lists what tuning may
choose.

A *space* is an experiment's YAML file, a *key* is one setting, and a *system* is one choice of all
the keys but the seed. A *cell* is a system with one seed. An *arm* is a system as the space lists
it, before tuning, and a *family* is the arms that differ only in weight decay and dropout. A
*fusion* is the part of a model that takes in the image. A model's *controls*, or *rivals*, are the
same model without real images, which it must beat.
"""

from collections.abc import Mapping
from itertools import count, islice
from typing import Any

from pydantic_core import to_jsonable_python

from grid.design import REGULARISERS, Arm, Design, NamedComparison, RecordedMetric, System
from grid.papers.recipes import departures
from grid.space import MAX_CELLS, ComparisonSection, Space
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

FIRST_TUNING_SEED = 1001  # far from the seeds that verdicts are usually drawn on
TypedKeys = dict[str, str]  # keys with their values, as they were typed


class Designer:
    """Resolves a space's systems. A `Plan` keeps it, to get the config of any cell."""

    def __init__(self, space: Space, overrides: dict[str, list[str]], sources: Sources) -> None:
        """Resolve every system of a space, with the keys that `--set` overrides.

        Plug-ins are read once, into `sources`, so that an edit meanwhile changes nothing.
        """
        self.space = space
        self.overrides = overrides
        self.sources = sources
        # By a system's id, each set of typed keys that resolves to that system.
        self.spellings: dict[str, list[TypedKeys]] = {}
        self._configs: dict[frozenset[tuple[str, str]], TrialConfig] = {}  # by the typed keys
        self._listed: dict[tuple[str, int], TypedKeys] = {}  # the space's cells, by system and seed

        # One plug-in's option must not be refused as unknown by the space's other systems.
        self._plug_in_keys: set[str] = set()
        for key, value in dict.fromkeys(space.keys_and_values(overrides)):
            self._plug_in_keys |= option_keys(key, value, sources)

        for typed in space.settings(overrides):
            self._list_with_controls(typed)

        # These stay empty unless results decide which trials follow.
        self._looks: list[int] = []
        self._fresh_seeds: list[int] = []
        if space.is_adaptive:
            typed_seeds, looks = space.fresh_seeds(overrides)
            self._looks = list(looks)
            self._fresh_seeds = self._read_seeds(typed_seeds)
        unused_seeds = (seed for seed in count(FIRST_TUNING_SEED) if seed not in self._fresh_seeds)
        self._tuning_seeds = list(islice(unused_seeds, space.tuning.seeds))
        self.arms = self._make_arms()

    # From typed keys to systems

    def resolve(self, typed: TypedKeys) -> TrialConfig:
        """Return the config that typed keys come to. Each set of keys is resolved only once."""
        cache_key = frozenset(typed.items())
        if cache_key not in self._configs:
            if section := self.space.contrastive:
                typed = contrastive_keys(section.data, section.images, section.weights) | typed
            self._configs[cache_key] = resolve_trial(typed, self._plug_in_keys, self.sources)
        return self._configs[cache_key]

    def keys_of(self, system: str, seed: int) -> TypedKeys:
        """Return keys, as a user would type them, that give the system of this id with this seed.

        The plan resolves them again, perhaps with some changed, to make a cell's trial.
        """
        if as_listed := self._listed.get((system, seed)):
            return as_listed
        return self.spellings[system][0] | {"seed": str(seed)}

    def _settings(self, typed: TypedKeys) -> dict[str, Any]:
        """Return the resolved value of every key that applies, but for the seed."""
        flat = to_jsonable_python(self.resolve(typed).flat())
        return {key: value for key, value in flat.items() if key != "seed"}

    def _system_id(self, typed: TypedKeys) -> str:
        """Return the hash of the resolved settings, which every spelling of one system shares."""
        return digest(self._settings(typed))

    def _family(self, typed: TypedKeys) -> str:
        """Return the hash that systems share if they differ only in their regularisers."""
        return digest(_without_regularisers(self._settings(typed)))

    def _add_system(self, typed: TypedKeys) -> str:
        """Add to the design the system that these keys resolve to, and return its id."""
        system = self._system_id(typed)
        self.spellings.setdefault(system, []).append(typed)
        return system

    def _list_with_controls(self, typed: TypedKeys) -> None:
        """List one of the space's cells, and its controls if it reads images."""
        cells = [typed]
        if self.resolve(typed).images:
            cells += [self._with_control(typed, control) for control in self.space.controls]
        for keys in cells:
            system = self._add_system(keys)
            seed = self.resolve(keys).system.seed
            self._listed.setdefault((system, seed), keys)

    def _with_control(self, typed: TypedKeys, control: str) -> TypedKeys:
        """Return the keys of one control, such as `text_only`, for a system that reads images.

        `text_only` drops the fusion. `untouched` is a pretrained model with no further training.
        Any other control replaces the features, with noise or with those of other sentences.
        """
        config = self.resolve(typed)
        assert config.images is not None
        if control == "untouched":
            # Only a pretrained model has these keys. For any other, the control is text-only.
            if untouched := kind_of(config).traits(config).untouched:
                return typed | {"fusion": "none", "objective": "mle"} | untouched
            return typed | {"fusion": "none"}
        if control == "text_only":
            return typed | {"fusion": "none"}
        _, feature_set = parse_features(config.images.features)
        return typed | {"features": format_features(control, feature_set)}

    def _read_seeds(self, typed_seeds: list[str]) -> list[int]:
        """Return typed seeds as numbers, and refuse any that is given twice."""
        seeds = [self.resolve({"seed": seed}).system.seed for seed in typed_seeds]
        if len(set(seeds)) < len(seeds):
            raise InputError("A seed is given twice.")
        return seeds

    # Arms

    def _make_arms(self) -> dict[str, Arm]:
        """Make an arm of each listed system, by its id. Refuse a space that is too large."""
        listed_seeds: dict[str, list[int]] = {}
        for system, seed in self._listed:
            listed_seeds.setdefault(system, []).append(seed)

        tuned_settings = self.space.tuned_settings(self.overrides)
        most_per_arm = len(tuned_settings) * self.space.tuning.seeds + len(self._fresh_seeds)
        if self.space.is_adaptive and len(listed_seeds) * most_per_arm > MAX_CELLS:
            raise InputError(f"It could come to more than the limit of {MAX_CELLS:,} cells.")

        arms = {}
        for system, seeds in listed_seeds.items():
            arms[system] = self._make_arm(system, self._fresh_seeds or seeds, tuned_settings)
        return arms

    def _make_arm(self, system: str, seeds: list[int], tuned_settings: list[TypedKeys]) -> Arm:
        """Make the arm of a listed system, and add the systems that its tuning chooses among."""
        typed = self.spellings[system][0]
        choices = [self._add_system(typed | setting) for setting in tuned_settings]
        text_only = None
        if self.resolve(typed).images:
            text_only = self._system_id(self._with_control(typed, "text_only"))
        return Arm(
            system=system,
            choices=list(dict.fromkeys(choices)),
            seeds=seeds,
            family=self._family(typed),
            is_plain=system == self._system_id(_without_regularisers(typed)),
            text_only=text_only,
            rivals=self._possible_rivals(typed),
        )

    def _possible_rivals(self, typed: TypedKeys) -> dict[str, str]:
        """Return the family of each rival that a system could have, by the rival's label.

        Every kind of rival is listed, since a space may run one without naming it in `controls`.
        A system that is not judged against rivals, such as a control itself, has none.
        """
        config = self.resolve(typed)
        if kind_of(config).traits(config).judged != Judged.AGAINST_RIVALS:
            return {}
        rivals = {TEXT_ONLY: self._family(self._with_control(typed, "text_only"))}
        for control in CONTROLS:
            rivals[control] = self._family(self._with_control(typed, control))
        return rivals

    def first_cells(self) -> list[tuple[str, int, bool]]:
        """Return a plan's first cells, each as (system's id, seed, whether it is for tuning).

        In a plain space, those are all its cells. With `tune` or `looks`, they are the cells that
        must run before any result can decide which others follow.
        """
        if not self.space.is_adaptive:
            return [(system, seed, False) for system, seed in self._listed]

        # Each turn takes one cell from every arm, so that a model and its rivals finish together.
        turns: dict[int, list[tuple[str, int, bool]]] = {}
        for arm in self.arms.values():
            if arm.is_tuned:
                cells = [(choice, self._tuning_seeds[0], True) for choice in arm.choices]
            else:
                first_look = self._fresh_seeds[: self._looks[0]]
                cells = [(arm.choices[0], seed, False) for seed in first_look]
            for turn, cell in enumerate(cells):
                turns.setdefault(turn, []).append(cell)

        in_order = []
        for cells in turns.values():
            in_order += cells
        return in_order

    # The design

    def design(self, metrics: list[RecordedMetric], primary: str) -> Design:
        """Return the finished design. `primary` names the metric that verdicts are drawn on."""
        systems, varying = self._named_systems()
        if "min_test_sentences" in varying:
            raise InputError(
                "min_test_sentences decides what is compared on, so it takes one value."
            )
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

    def _named_systems(self) -> tuple[dict[str, System], list[str]]:
        """Return every system by its id, and the keys that differ among the systems.

        The systems are built together, because each is named by its values for those keys.
        """
        typed_keys: list[str] = []
        settings_and_labels = []
        for spellings in self.spellings.values():
            for typed in spellings:
                typed_keys += typed
            settings = self._settings(spellings[0])
            labels = _short_paths(settings) | self.resolve(spellings[0]).labels
            settings_and_labels.append((settings, labels))
        all_words, varying = words_of_systems(settings_and_labels, typed_keys)

        systems = {}
        described = zip(self.spellings, settings_and_labels, all_words, strict=True)
        for system, (settings, _), words in described:
            config = self.resolve(self.spellings[system][0])
            systems[system] = System(
                id=system,
                settings=settings,
                words=words,
                name=name_from(words, varying),
                traits=kind_of(config).traits(config),
                code={key: plug_in.identity for key, plug_in in config.plug_ins.items()},
                departures=departures(settings),
            )
        return systems, varying

    def _comparisons(self) -> list[NamedComparison]:
        """Find the pairs of arms that each of the space's `comparisons` is about."""
        comparisons = []
        for label, section in self.space.comparisons.items():
            pairs = []
            for variant in self._for_overridden_fusions(section):
                pairs += self._matching_arms(variant)
            # A comparison that matches several systems is not one test, and so is corrected.
            primary = section.primary if len(pairs) == 1 else None
            comparisons.append(NamedComparison(label, primary, pairs))
        return comparisons

    def _for_overridden_fusions(self, section: ComparisonSection) -> list[ComparisonSection]:
        """Return a comparison once for each fusion that `--set` has put in the place of its own.

        Otherwise it would name a fusion that the space no longer has, and match nothing.
        """
        sides = {"a": section.a, "b": section.b}
        fusion_of_side = {}
        for name, keys in sides.items():
            if "fusion" in keys and (fusion := self._image_fusion(keys)):
                fusion_of_side[name] = fusion
        new_fusions = []
        for value in self.overrides.get("fusion", []):
            if fusion := self._image_fusion({"fusion": value}):
                new_fusions.append(fusion)

        old_fusion = next(iter(fusion_of_side.values()), None)
        if not old_fusion or not new_fusions or old_fusion in new_fusions:
            return [section]
        sides_to_change = [name for name, fusion in fusion_of_side.items() if fusion == old_fusion]
        variants = []
        for fusion in new_fusions:
            changed = {name: sides[name] | {"fusion": fusion} for name in sides_to_change}
            variants.append(section.model_copy(update=changed))
        return variants

    def _image_fusion(self, keys: TypedKeys) -> str | None:
        """Return the fusion that the space's first cell would have with these keys changed.

        Return None if that cell would read no images. Resolving makes two spellings comparable.
        """
        first_cell = next(iter(self._listed.values()))
        config = self.resolve(first_cell | keys)
        return config.flat()["fusion"] if config.images else None

    def _matching_arms(self, section: ComparisonSection) -> list[tuple[str, str]]:
        """Return the pairs of arms, by their ids, that one of the space's comparisons is about.

        The first of a pair already has the keys `section.a`. The second is that arm with the keys
        `section.b`. A pair is left out if the space lacks the second arm, or if both are the same.
        """
        pairs = []
        for arm in self.arms:
            typed = self.spellings[arm][0]
            has_keys_a = self._system_id(typed | section.a) == arm
            counterpart = self._system_id(typed | section.b)
            if has_keys_a and counterpart != arm and counterpart in self.arms:
                pairs.append((arm, counterpart))
        return pairs


def _without_regularisers(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key not in REGULARISERS}


def _short_paths(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return what a system's name shows for each value that is an absolute path."""
    labels = {}
    for key, value in settings.items():
        if path := absolute_path_of(value):
            prefix = value.partition("/")[0]  # such as `hf:`
            labels[key] = prefix + ELIDED + path.name
    return labels
