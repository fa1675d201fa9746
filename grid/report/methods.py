"""The paragraph of methods, from the resolved keys, and where the results came from."""

from collections.abc import Mapping
from datetime import UTC, datetime
from string import Formatter
from typing import Any

from grid.analysis.experiment import Experiment, SeedGroup
from grid.analysis.judged_sets import judged_sets
from grid.analysis.results import Results
from mmt.scoring.bootstrap import DRAWS
from mmt.store.names import without_paths
from mmt.store.records import HELD_OUT_SET
from mmt.support.console import counted, listed
from mmt.support.version import commit
from mmt.vision.sources import parse_features

# Each sentence is said if every system has all its keys, at one value. What none says is listed.
SENTENCES = [
    "The Transformer has {layers} encoder and {layers} decoder layers of width {width}, with "
    "{heads} attention heads, feed-forward layers of width {feed_forward} and dropout {dropout}.",
    "Training used AdamW (betas {adam_beta1} and {adam_beta2}) with a peak rate of "
    "{learning_rate}, label smoothing {label_smoothing}, and gradients clipped at {clip_norm}.",
    "The weight decay was {weight_decay}.",
    "Translations came from beam search of width {beam}, with length penalty {length_penalty}.",
    'The prompt was "{audit_prompt}".',
]
MEANINGS = {  # of a key's value, or of its part before a colon
    "schedule": {
        "inverse_sqrt": "The rate rose for {warmup_updates} updates, then fell with the "
        "root of the update.",
        "linear": "The rate rose for {warmup_updates} updates, then fell in a line to zero.",
        "plateau": "From epoch {halve_from_epoch}, the rate was halved when validation loss rose.",
    },
    "mask": {
        "none": "",
        "keep": "All but the first {mask_argument} words of each source sentence were hidden, in "
        "training and test.",
        "colors": "Colour words of the source were hidden, in training and test.",
        "people": "Words for people in the source were hidden, in training and test.",
    },
}
SAID_ELSEWHERE = {
    "pair",
    "backbone",
    "fusion",
    "features",
    "objective",
    "audit",
    "min_test_sentences",
}


def methods(results: Results) -> str:
    """Every key of every finished system is in it, in a sentence or in a list."""
    experiment, systems = results.experiment, [group for group in results.systems if group.done]
    if not systems:
        return ""
    settings = [_settings(system) for system in systems]
    shared = {
        key: value
        for keys in settings
        for key, value in keys.items()
        if all(other.get(key, value) == value for other in settings)
    }
    sentences = [
        _data(experiment),
        *_systems(systems, shared),
        *_features(systems),
        *_recipe(shared),
    ]
    sentences += _statistics(results, systems) + _software(experiment, systems)
    return " ".join(filter(None, sentences))


def _settings(system: SeedGroup) -> dict[str, Any]:
    keys = without_paths(system.settings).items()
    return {
        key: "none" if value is None else f"{value:g}" if type(value) is float else value
        for key, value in keys
    }


def _corpus(experiment: Experiment) -> str:
    def sizes(own: Mapping[str, int]) -> str:
        return ", ".join(f"{split} {size:,}" for split, size in own.items())

    return "; ".join(f"{pair} ({sizes(own)} sentences)" for pair, own in experiment.sizes.items())


def held_out(experiment: Experiment) -> str:
    """What was taken from the training set to judge on, if anything."""
    sizes = {splits[HELD_OUT_SET] for splits in experiment.sizes.values() if HELD_OUT_SET in splits}
    wanted = {
        system.settings.get("min_test_sentences") for system in experiment.design.systems.values()
    }
    if not (sizes and (wanted := {count for count in wanted if count})):
        return ""
    count = listed([f"{size:,}" for size in sorted(sizes)])
    return (
        f"The test set {HELD_OUT_SET} is {count} sentences that were taken from the training set, "
        f"whole images at a time (min_test_sentences={wanted.pop()}). Nothing learned from them."
    )


def _data(experiment: Experiment) -> str:
    corpus = (
        f'The corpus was the one in the folder "{experiment.data.name}": {_corpus(experiment)}.'
    )
    return f"{corpus} {held_out(experiment)}".strip()


def _systems(systems: list[SeedGroup], shared: dict[str, Any]) -> list[str]:
    sentences = [f"We compared {counted(len(systems), 'system')}." if systems[1:] else ""]
    for system in systems:
        own = {
            k: v
            for k, v in _settings(system).items()
            if k not in shared and k not in SAID_ELSEWHERE
        }
        if len(system.experiment.sizes) > 1:
            own["pair"] = system.settings["pair"]
        details = [f"{key}={value}" for key, value in own.items()]
        if system.system.traits.trains:
            seeds = [str(cell.seed) for cell in system.done]
            details.append(f"{'seeds' if seeds[1:] else 'seed'} {listed(seeds)}")
            details.append(f"{system.results[0]['parameters']:,} trained parameters")
        name = system.experiment.space.display(system.name)
        brackets = f" ({'; '.join(details)})" if details else ""
        sentences.append(f'"{name}" is {system.system.traits.phrase}{brackets}.')
    return sentences


def _features(systems: list[SeedGroup]) -> list[str]:
    sets: dict[str, Any] = {}
    for system in (system for system in systems if "features" in system.settings):
        control, name = parse_features(system.settings["features"])
        if control != "noise":
            sets[name] = sets.get(name) or system.provenances[0].get("features")
    sentences = [
        f"The {name} features came from {origin['network']} with the weights {origin['weights']}."
        if origin
        else f"The {name} features came with the corpus."
        for name, origin in sets.items()
    ]
    if any(system.settings.get("features", "").startswith("noise") for system in systems):
        sentences.append("Noise has mean 1 and deviation 1, and is fixed for each image and seed.")
    return sentences


def _recipe(shared: dict[str, Any]) -> list[str]:
    values = shared | {"mask_argument": str(shared.get("mask", "")).partition(":")[2]}
    templates, said = list(SENTENCES), set(SAID_ELSEWHERE)
    if "merges" in shared and not str(shared.get("backbone")).startswith("hf:"):
        split = "Text was split with {merges} joint byte-pair merges."
        templates.insert(
            0, split if shared["merges"] else "Words were kept whole ({merges} merges)."
        )
    if shared.get("audit_limit", "none") != "none":
        templates.insert(0, "Only the first {audit_limit} sentences of each set were used.")
    sentences = []
    for key, meanings in MEANINGS.items():
        template = meanings.get(str(shared.get(key)).partition(":")[0])
        if template is not None and _keys_in(template) <= values.keys():
            templates.append(template)
            said.add(key)
    for template in templates:
        if _keys_in(template) <= values.keys():
            sentences.append(" ".join(template.format_map(values).split()))
            said |= _keys_in(template)
    if rest := [
        f"{key}={value}" for key, value in shared.items() if key not in said and value != ""
    ]:
        sentences.append(f"The other settings were {', '.join(rest)}.")
    return sentences


def _keys_in(template: str) -> set[str]:
    return {key for _, key, _, _ in Formatter().parse(template) if key}


def _statistics(results: Results, systems: list[SeedGroup]) -> list[str]:
    experiment, design = results.experiment, results.experiment.design
    space, scale, sentences = experiment.space, experiment.primary.scale, []
    if results.tunings:
        tried = "; ".join(
            f"{k}: {', '.join(v)}" for k, v in space.tuned(experiment.overrides).items()
        )
        sentences.append(
            f"Each system chose its settings ({tried}) on validation, with seeds that were then "
            "set aside."
        )
    compared = [candidate.sides for candidate in results.candidates if not candidate.obstacle]
    for sets in dict.fromkeys(map(judged_sets, compared or map(results.peers, systems))):
        if sets.splits:
            caveats = f" ({'; '.join(sets.caveats)})" if sets.caveats else ""
            sentences.append(
                f"Verdicts are drawn on {scale.label} over {listed(sets.splits)}{caveats}, with a "
                f"margin of {scale.margin:g}."
            )
    bootstrap = f"a paired bootstrap over sentences ({DRAWS:,} draws, grouped by image)"
    if all(len(system.done) == 1 for system in systems):
        return [*sentences, f"Each difference has an interval of at least 95%, from {bootstrap}."]
    sentences.append(
        "Each difference has a t interval of at least 95%, whose variance joins that between seeds "
        f"with that of {bootstrap}."
    )
    if space.pair_seeds:
        sentences.append("Runs were paired by seed.")
    counts = sorted(
        {len(look.seeds) for candidate in results.candidates for look in candidate.looks}
    )
    if len(design.looks) > 1 or len(counts) > 1:
        could = (
            f" of the planned {listed(list(map(str, design.looks)))}" if design.looks[1:] else ""
        )
        sentences.append(
            f"The results were examined at {listed(list(map(str, counts)))} seeds{could}, and the "
            "error rate was shared among those looks (Lan and DeMets 1983)."
        )
    return sentences


def _software(experiment: Experiment, systems: list[SeedGroup]) -> list[str]:
    runs = [result for system in systems for result in system.results]
    signatures = sorted({item for result in runs for item in result["signatures"].items()})
    labels = {name: measure.scale.label for name, measure in experiment.measures.items()}
    sentences = [f"{labels.get(name, name)} signature: {text}." for name, text in signatures]
    used = [origin.get("versions", {}) for system in systems for origin in system.provenances]
    versions = [
        f"{name} {'/'.join(sorted({names[name] for names in used if name in names}))}"
        for name in dict.fromkeys(name for names in used for name in names)
    ]
    facts = {
        "Pretrained parts": _pretrained(systems),
        "Precision": _all(systems, "precision"),
        "Software": versions,
        "Commit": [commit[:10] for commit in _all(systems, "commit")],
    }
    return sentences + [f"{name}: {', '.join(values)}." for name, values in facts.items() if values]


def _all(systems: list[SeedGroup], fact: str) -> list[str]:
    return sorted({value for system in systems for value in system.trained_with(fact)})


def _pretrained(systems: list[SeedGroup]) -> list[str]:
    origins = (origin.get("pretrained", {}) for group in systems for origin in group.provenances)
    return sorted(
        {
            f"{name} at {revision[:10]}"
            for revisions in origins
            for name, revision in revisions.items()
        }
    )


def origin(results: Results) -> dict[str, str]:
    experiment, systems = results.experiment, results.systems
    starts = (origin.get("started", "") for group in systems for origin in group.provenances)
    days = sorted({start[:10] for start in starts if start})
    commits = ", ".join(commit[:10] for commit in _all(systems, "commit")) or "not recorded"
    now = (commit() or "")[:10] or "not recorded"
    facts = {
        "Data": f"{experiment.data}: {_corpus(experiment)}",
        "Trained": " to ".join(dict.fromkeys([*days[:1], *days[-1:]])),
        "Hardware": "; ".join(_all(systems, "device") + _all(systems, "precision")),
        "Pretrained parts": "; ".join(_pretrained(systems)),
        "Commit": f"{commits} for training, and {now} for this report",
        "Report made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }
    return {name: text for name, text in facts.items() if text}
