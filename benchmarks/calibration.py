"""How often each verdict is given, in simulated worlds where the truth is known.

The shipped spaces are run by the grid's own code, from tuning to the verdict. Only training is
replaced: each trial's sentences get drawn scores, which are kept in memory.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import numpy as np

from grid.analysis.evidence import weigh
from grid.analysis.experiment import Experiment
from grid.analysis.looks import remember_looks
from grid.analysis.measures import as_recorded, measures_of
from grid.analysis.results import Results
from grid.design import Cell, Cells, Design, System
from grid.plan.designer import Designer
from grid.space import Space
from grid.space_files import read_space
from mmt.scoring.bootstrap import Resampled, Runs, resample
from mmt.scoring.metric_lookup import find_metric
from mmt.scoring.metrics import mean_of
from mmt.scoring.significance import MARGINS, Comparison, Scale, compare
from mmt.scoring.verdict import Gain
from mmt.store.folders import Store, TrialFolder
from mmt.store.records import Status
from mmt.store.sentence_counts import Measure
from mmt.support.console import say, track
from mmt.support.randomness import stream
from mmt.support.table import Table


class World(NamedTuple):
    """Deviations of one run's score, in BLEU."""

    run: float  # of the whole run
    sentence: float  # from runs that disagree on single sentences
    system: float  # from systems that do, which no number of seeds removes
    seed: float  # that all systems share at one seed


MEASURED = World(run=0.12, sentence=0.22, system=0.03, seed=0.2)  # by real_seeds.py
NOISIER = World(run=0.24, sentence=0.22, system=0.06, seed=0.2)
SETTINGS = (0, -0.1, -0.1, -0.2, -0.3, -0.3, -0.5, -0.6, -0.9)  # their effects, in any order
SENTENCES, SHUFFLES = 100, 3  # each sentence is as much noisier as there are fewer
BLEU = Scale("BLEU", MARGINS["bleu"])
NLL = Scale("NLL", MARGINS["nll"], higher_is_better=False, is_per_token=True)


class Sentences:
    """A test set. Each system has its own luck on it, which all its seeds share."""

    def __init__(self, world: World, random: np.random.Generator) -> None:
        self.world, self.random = world, random
        self.difficulty = random.normal(40, 5, SENTENCES)
        self.luck: dict[Any, np.ndarray] = defaultdict(lambda: self._noise(world.system))

    def _noise(self, deviation: float) -> np.ndarray:
        return self.random.normal(0, deviation * SENTENCES**0.5, SENTENCES)

    def scores(self, system: Any, level: float, noisiness: float = 1) -> np.ndarray:
        own = self._noise(noisiness * self.world.sentence)
        return self.difficulty + self.luck[system] + own + level


def as_counts(scores: np.ndarray) -> np.ndarray:
    return np.stack([scores, np.ones_like(scores)], axis=-1)


@dataclass(frozen=True)
class Case:
    """Systems go by their features, and the one without any as `text`."""

    effects: dict[str, float] = field(default_factory=dict)
    noisy: str = ""  # the system whose runs vary twice as much
    space: str = "audit-quick"
    grows_to: int = 0  # while the verdict is open, two seeds are added at a time, up to this many
    starts_with: int = 0  # seeds, in place of the space's looks
    world: World = MEASURED


class DrawnTrials:
    """Stands in for the stored trials, and for the `SentenceCounts` that reads them."""

    def __init__(self, case: Case, random: np.random.Generator) -> None:
        world = case.world
        self.case, self.world, self.random = case, world, random
        self.sets = {split: Sentences(world, random) for split in ("val", "held_out")}
        self.seeds: dict[int, float] = defaultdict(lambda: random.normal(0, world.seed))
        self.drawn: dict[str, dict[str, np.ndarray]] = {}
        self.setting_effects: dict[str, float] = {}
        self.unseen_runs = cache(self._runs)
        self.result = cache(self._result)

    def make_cell(self, system: System, seed: int, tuning: bool) -> Cell:
        trial, name = f"{system.id}-{seed}", system.settings.get("features", "text")
        if trial not in self.drawn:
            noisiness = 2 if name == self.case.noisy else 1
            level = self.case.effects.get(name, 0) + self.setting_effects.get(system.id, 0)
            level += self.seeds[seed] + self.random.normal(0, noisiness * self.world.run)
            self.drawn[trial] = {
                split: sentences.scores(system.id, level, noisiness)
                for split, sentences in self.sets.items()
            }
        return Cell(system, seed, tuning, trial, DoneFolder(Path(trial)), [trial], None)

    def _result(self, trial: str) -> dict[str, Any]:
        return {
            "scores": {
                split: {"bleu": scores.mean()} for split, scores in self.drawn[trial].items()
            }
        }

    def figures(self, trial: str) -> dict[str, np.ndarray]:
        return self.drawn[trial]

    def unseen(self, *_: object) -> np.ndarray:
        return np.ones(SENTENCES, bool)

    def score(self, trial: str, measure: Measure, split: str) -> float:
        return self.result(trial)["scores"][split]["bleu"]

    def _runs(self, trials: tuple[str, ...], *_: object) -> Runs:
        scores = np.stack([self.drawn[trial]["held_out"] for trial in trials])
        return Runs(as_counts(scores)[:, None], mean_of)


class DoneFolder(TrialFolder):
    def status(self) -> Status:
        return Status.DONE


@cache
def designed(name: str, seeds: int) -> tuple[Space, Design, dict[str, Measure], list[Any]]:
    space = read_space(name)
    space.metrics = []
    overrides = {"seed": [str(seed + 1) for seed in range(seeds)]} if seeds else {}
    measures, primary = measures_of(space, [], lambda metric: Measure.of(find_metric(metric)))
    designer = Designer(space, overrides, {})
    design = designer.design(list(map(as_recorded, measures.values())), primary)
    return space, design, measures, designer.first_cells()


def launch(trials: DrawnTrials, store: Store, seeds: int) -> Results:
    space, design, measures, first_cells = designed(trials.case.space, seeds)
    for arm in design.arms.values():
        if arm.is_tuned and arm.choices[0] not in trials.setting_effects:
            effects = trials.random.permutation(SETTINGS)
            trials.setting_effects |= dict(zip(arm.choices, effects, strict=True))
    experiment = Experiment(
        store=store,
        space=space,
        design=design,
        texts={},
        measures=measures,
        overrides={},
        flags=[],
        data=Path(),
        digests={"en-de": {}},
        plug_ins=[],
    )
    vars(experiment)["counts"] = trials
    cells = Cells(trials.make_cell)
    for system, seed, tuning in first_cells:
        cells.of(design.systems[system], [seed], tuning)
    return Results.of(experiment, cells)


def whole_space(case: Case, random: np.random.Generator) -> tuple[Gain, int]:
    """Its last verdict, and the trials that it took."""
    trials, seeds = DrawnTrials(case, random), case.starts_with
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        while True:
            (candidate,) = launch(trials, store, seeds).candidates
            gain = weigh(candidate, primary_only=True).verdict.gain
            seeds = candidate.system.planned + 2
            if gain != Gain.INCONCLUSIVE or seeds > case.grows_to:
                return gain, len(trials.drawn)
            remember_looks(store, candidate)


def verdict_shares(case: Case, repeats: int) -> dict[str, float]:
    random = stream(0, "verdicts", repr(case))
    runs = [whole_space(case, random) for _ in track(range(repeats), "Simulating")]
    verdicts, trials = zip(*runs, strict=True)
    possible = (Gain.GAINS, Gain.NO_GAIN, Gain.LOSES, Gain.INCONCLUSIVE)
    shares = {str(gain): verdicts.count(gain) / repeats for gain in possible}
    return shares | {"trials": mean(trials)}


# A false gain is likeliest where only one rival equals the model.
TIE, HALF, WHOLE = Case(), Case({"resnet": 0.5}), Case({"resnet": 1})
ONE_EQUAL = Case({"resnet": 2, "noise": 2})
CASES = {
    "no gain": TIE,
    "a gain of 0.5": HALF,
    "a gain of 1": WHOLE,
    "one rival equal, two far behind": ONE_EQUAL,
    "the same, the model twice as noisy": replace(ONE_EQUAL, noisy="resnet"),
    "the same, grown from 2 seeds to 20": replace(ONE_EQUAL, starts_with=2, grows_to=20),
    "the same, that rival twice as noisy, grown": replace(ONE_EQUAL, noisy="noise", grows_to=20),
    "0.5, the model twice as noisy": replace(HALF, noisy="resnet"),
    "0.5, grown from 2 seeds to 20": replace(HALF, starts_with=2, grows_to=20),
    "0.5, the model twice as noisy, and grown": replace(HALF, noisy="resnet", grows_to=20),
    "a tie, with a noisier recipe": replace(TIE, world=NOISIER),
    "a gain of 0.5, with that recipe": replace(HALF, world=NOISIER),
    "a tie, tuned as in audit": replace(TIE, space="audit"),
}


def two_systems(test: Sentences, seeds: int, gain: float) -> Comparison:
    def runs(system: str, level: float) -> Resampled:
        levels = test.random.normal(level, np.hypot(test.world.run, test.world.seed), seeds)
        return resample(
            as_counts(np.stack([test.scores(system, run_level) for run_level in levels])), mean_of
        )

    return compare(runs("a", gain), [runs("b", 0)], BLEU)


def comparison(random: np.random.Generator, seeds: int, gain: float) -> Comparison:
    return two_systems(Sentences(MEASURED, random), seeds, gain)


def advice(random: np.random.Generator, seeds: int, gain: float) -> Comparison | None:
    """A new run of the advised size, where a comparison is inconclusive and advises one."""
    test = Sentences(MEASURED, random)
    first = two_systems(test, seeds, gain)
    if first.is_settled or first.seeds_needed is None:
        return None
    return two_systems(test, first.seeds_needed, gain)


def wrong_images(random: np.random.Generator, seeds: int, gain: float) -> Comparison:
    """Any image disturbs a sentence's NLL, and the right one is better by `gain` on average.

    Half of what the right image does is common to all seeds, which no number of seeds removes.
    """
    difficulty = random.gamma(4, 0.5, (seeds, 1, 1000))
    images = random.normal(0, 0.2, (seeds, 1 + SHUFFLES, 1000))
    images[:, 0] = (images[:, 0] + random.normal(0, 0.2, 1000)) / 2**0.5 - gain
    counts = as_counts(difficulty + images)
    right, wrong = (Runs(side, mean_of).resampled for side in (counts[:, :1], counts[:, 1:]))
    return compare(right, [wrong], NLL, paired=True)


def comparison_shares(simulate: Any, seeds: int, gain: float, repeats: int) -> dict[str, float]:
    random = stream(0, simulate.__name__)
    found = list(filter(None, (simulate(random, seeds, gain) for _ in range(repeats))))
    words = [comparison.verdict for comparison in found]
    counts = {word: words.count(word) for word in ("better", "worse", "equivalent", "inconclusive")}
    counts["p < 0.05"] = sum(comparison.p < 0.05 for comparison in found)
    return {name: count / max(1, len(found)) for name, count in counts.items()} | {"of": len(found)}


def verdicts(repeats: int, matching: str) -> Iterator[dict[str, Any]]:
    for name, case in CASES.items():
        if matching in name:
            yield {"truth": name} | verdict_shares(case, repeats)


def comparisons(repeats: int) -> Iterator[dict[str, Any]]:
    cases = [(simulate, 5, gain) for simulate in (comparison, advice) for gain in (0, 0.5, 1)]
    for simulate, seeds, gain in cases + [(wrong_images, seeds, 0) for seeds in (1, 3, 5)]:
        case = {"simulation": simulate.__name__, "seeds": seeds, "true gain": gain}
        yield case | comparison_shares(simulate, seeds, gain, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--only", choices=["verdicts", "comparisons"])
    parser.add_argument("--matching", default="", help="Only the verdicts with this in their name.")
    given = parser.parse_args()
    parts: dict[str, Any] = {
        "verdicts": partial(verdicts, matching=given.matching),
        "comparisons": comparisons,
    }
    for name in [given.only] if given.only else parts:
        records = []
        for record in parts[name](given.repeats):
            say(str(record))
            records.append(record)
        print(f"{Table.of(records).text()}\n", flush=True)


if __name__ == "__main__":
    main()
