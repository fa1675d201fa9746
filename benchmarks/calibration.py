"""How often each verdict is given, in simulated worlds where the truth is known.

The shipped spaces are run by the grid's own code, from tuning to the final sentence. Only training
is replaced: each trial's sentences get drawn scores, which are kept in memory.
"""

import argparse
import atexit
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, ClassVar, NamedTuple

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import numpy as np

from grid.analysis.attribution import attribute
from grid.analysis.procedure import Procedure
from grid.plan import Cell, Plan, system_key
from grid.report.formats import Table
from grid.space import read_space
from mmt.config import Config
from mmt.scoring.metrics import bleu_of, mean_of
from mmt.scoring.records import SentenceFigures
from mmt.scoring.significance import MARGINS, Comparison, Resampled, compare, resample
from mmt.support.console import say, track
from mmt.support.randomness import stream
from mmt.trial.data_folder import DataFolder
from mmt.trial.demo import write_world
from mmt.trial.results_folder import Store, TrialFolder


class World(NamedTuple):
    """Deviations of one run's corpus score, in BLEU."""

    shift: float  # of the whole run
    run: float  # from runs that disagree on single sentences
    system: float  # from systems that do
    sentences: int
    correlation: float = 0  # of the runs of two systems at one seed


WORLDS = {
    "shifts": World(0.3, 0, 0.14, 1000),
    "one test set": World(0.1, 0.29, 0.05, 1000),
    "pooled": World(0.1, 0.185, 0.03, 2461),
}
QUICK = World(0.42, 0.56, 0.06, 486, 0.5)  # the quick recipe, as real_seeds.py measures it
SETTINGS = (0, -0.1, -0.1, -0.2, -0.3, -0.3, -0.5, -0.6, -0.9)  # their effects, in any order
VALIDATION, SHUFFLES = 1000, 3
GAINS = ("gains", "no_gain", "loses", "inconclusive")


class Sentences:
    """A test set. Each system has its own luck on it, which all its seeds share."""

    def __init__(self, world: World, random: np.random.Generator, count: int) -> None:
        self.world, self.random, self.count = world, random, count
        self.difficulty = random.normal(40, 20, count)
        self.luck: dict[Any, np.ndarray] = defaultdict(lambda: self._noise(world.system))
        self.seeds: dict[int, np.ndarray] = defaultdict(lambda: self._noise(world.run))

    def _noise(self, deviation: float) -> np.ndarray:
        return self.random.normal(0, deviation * self.world.sentences**0.5, self.count)

    def scores(self, system: Any, seed: int, level: float) -> np.ndarray:
        run, shared = self._noise(self.world.run), self.world.correlation
        if shared:
            run = (1 - shared) ** 0.5 * run + shared**0.5 * self.seeds[seed]
        return self.difficulty + self.luck[system] + run + level


class _Folder(TrialFolder):
    stored: Any = None
    drawn: Any = None

    def result(self) -> Any:
        return self.stored

    def read(self, name: str) -> None:
        return None

    def figures(self) -> dict[str, SentenceFigures]:
        return self.drawn


class _Store(Store):
    def trial(self, trial_id: str) -> TrialFolder:
        return _Folder(self.root / trial_id)


def _bleu_counts(scores: np.ndarray) -> np.ndarray:
    """With one n-gram of each order a sentence, corpus BLEU is the mean of the scores."""
    counts = np.ones((len(scores), 10))
    counts[:, :4] = scores[:, None] / 100
    return counts


@cache
def _data() -> DataFolder:
    """Any corpus will do, since it only gives the trials their ids."""
    scratch = tempfile.TemporaryDirectory()
    atexit.register(scratch.cleanup)
    return DataFolder(write_world(Path(scratch.name, "data"), {"train": 8, "val": 4, "test": 4}))


class _Plan(Plan):
    """Every repeat has the same settings, so they are resolved once."""

    resolved: ClassVar[dict[Any, Config]] = {}

    def resolve(self, given: dict[str, str]) -> Config:
        key = frozenset(given.items())
        return self.resolved.get(key) or self.resolved.setdefault(key, super().resolve(given))


def whole_audit(
    random: np.random.Generator, world: World, gain: float, tuned: bool, paired: bool
) -> tuple[str, int]:
    """The verdict of `audit`, and the trials that it took."""
    space = read_space("audit")
    space.metrics, space.tune = [], space.tune if tuned else {}
    space.pair_seeds = paired
    plan = _Plan(space, {}, _data(), _Store(Path()))
    sets = {
        "val": Sentences(world, random, VALIDATION),
        "test": Sentences(world, random, world.sentences),
    }
    effects, shifts = {}, defaultdict(lambda: random.normal(0, world.shift))
    for arm in plan.arms.values():
        sees = getattr(arm.config.images, "features", "") == "resnet"
        for given, effect in zip(
            arm.settings, random.permutation(SETTINGS) if tuned else [0], strict=True
        ):
            effects[system_key(plan.resolve(given))] = effect + gain * sees

    def train(cell: Cell) -> None:
        system, folder = system_key(cell.config), cell.folder
        assert isinstance(folder, _Folder)
        seed, shared = cell.config.system.seed, world.correlation
        level = effects[system] + (1 - shared) ** 0.5 * shifts[cell] + shared**0.5 * shifts[seed]
        counts = {
            name: _bleu_counts(each.scores(system, seed, level)) for name, each in sets.items()
        }
        scores = {name: {"bleu": float(bleu_of(each.sum(0)))} for name, each in counts.items()}
        folder.drawn = {name: SentenceFigures(each) for name, each in counts.items()}
        folder.stored = {"status": "done", "scores": scores}

    procedure = Procedure(plan)
    while pending := [cell for cell in plan.cells if cell.status() == "pending"]:
        for cell in pending:
            train(cell)
        procedure.advance()
    (verdict,) = attribute(plan, {}, procedure).attributions
    assert ("gains from it" in verdict.sentence) == (verdict.gain == "gains")
    return verdict.gain, len(plan.cells)


def _resampled(scores: np.ndarray) -> Resampled:
    return resample(np.stack([scores, np.ones_like(scores)], axis=2), mean_of)


def _compared(test: Sentences, seeds: int, gain: float) -> Comparison:
    a, b = (
        np.stack(
            [
                test.scores(side, *run)
                for run in enumerate(test.random.normal(level, test.world.shift, seeds))
            ]
        )
        for side, level in enumerate((gain, 0))
    )
    return compare(_resampled(a), _resampled(b), MARGINS["bleu"])


def comparison(random: np.random.Generator, seeds: int, gain: float, world: str) -> Comparison:
    return _compared(Sentences(WORLDS[world], random, WORLDS[world].sentences), seeds, gain)


def advice(random: np.random.Generator, seeds: int, gain: float, world: str) -> Comparison | None:
    """A new run of the advised size, where a comparison is inconclusive and advises one."""
    test = Sentences(WORLDS[world], random, WORLDS[world].sentences)
    first = _compared(test, seeds, gain)
    advises = first.verdict == "inconclusive" and first.seeds_needed
    return _compared(test, first.seeds_needed, gain) if advises else None


def audit(random: np.random.Generator, seeds: int, gain: float, world: str) -> Comparison:
    """Any image disturbs a sentence's NLL, and the right one is better by `gain` on average.

    Half of what the right image does is common to all seeds, which no number of seeds removes.
    """
    difficulty = random.gamma(4, 0.5, (seeds, 1, VALIDATION))
    images = random.normal(0, 0.2, (seeds, 1 + SHUFFLES, VALIDATION))
    images[:, 0] = (images[:, 0] + random.normal(0, 0.2, VALIDATION)) / 2**0.5 - gain
    nll = difficulty + images
    wrong = _resampled(nll[:, 1:].reshape(-1, VALIDATION)).grouped(seeds)
    return compare(_resampled(nll[:, 0]), wrong, MARGINS["nll"], False, paired=True)


def shares(
    simulation: str, seeds: int, gain: float, repeats: int, world: str = "shifts"
) -> dict[str, float]:
    simulate = {"comparison": comparison, "advice": advice, "audit": audit}[simulation]
    random = stream(0, simulation, world)
    found = list(filter(None, (simulate(random, seeds, gain, world) for _ in range(repeats))))
    counts = Counter(dict.fromkeys(("better", "worse", "equivalent", "inconclusive"), 0))
    counts.update(each.verdict for each in found)
    counts["p < 0.05"] = sum(each.p < 0.05 for each in found)
    return {name: count / max(1, len(found)) for name, count in counts.items()} | {"of": len(found)}


def audit_shares(
    world: str, gain: float, tuned: bool, repeats: int, paired: bool = False
) -> dict[str, float]:
    random, chosen = stream(0, world, str(gain), tuned), (WORLDS | {"quick": QUICK})[world]
    runs = [whole_audit(random, chosen, gain, tuned, paired) for _ in track(range(repeats), world)]
    verdicts, trials = zip(*runs, strict=True)
    return {name: verdicts.count(name) / repeats for name in GAINS} | {"trials": mean(trials)}


def audits(repeats: int) -> Iterator[dict[str, Any]]:
    cases = [(world, gain, True) for world in reversed(WORLDS) for gain in (0, 0.5, 1)]
    for world, gain, tuned in [*cases, ("pooled", 0, False), ("pooled", 0.5, False)]:
        case = {"world": world, "true gain": gain, "tuned": tuned}
        yield case | audit_shares(world, gain, tuned, repeats)


def pairing(repeats: int) -> Iterator[dict[str, Any]]:
    for gain, paired in product((0, 1), (False, True)):
        case = {"world": "quick", "true gain": gain, "paired": paired}
        yield case | audit_shares("quick", gain, False, repeats, paired)


def comparisons(repeats: int) -> Iterator[dict[str, Any]]:
    cases = [("comparison", 5, gain, world) for world in WORLDS for gain in (0, 0.5)]
    cases += [("advice", 5, gain, world) for world in WORLDS for gain in (0, 0.5)]
    for name, seeds, gain, world in cases + [("audit", seeds, 0, "") for seeds in (1, 3, 5)]:
        case = {"simulation": name, "world": world, "seeds": seeds, "true gain": gain}
        yield case | shares(name, seeds, gain, repeats, world)


def main() -> None:
    parts = {part.__name__: part for part in (audits, pairing, comparisons)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--only", choices=parts)
    given = parser.parse_args()
    for name in [given.only] if given.only else parts:
        records = []
        for record in parts[name](given.repeats):
            say(str(record))
            records.append(record)
        print(f"{Table.of(records).text()}\n", flush=True)


if __name__ == "__main__":
    main()
