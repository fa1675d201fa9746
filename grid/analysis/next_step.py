"""What would settle an open verdict, and the command that goes on to do it.

A *verdict* says whether a model gains from its image, and is *open* while it is inconclusive. Its
*gaps* are what it needs and lacks. The *space* is the YAML file that lists the experiment's systems
and seeds. It may plan several *looks*, which are verdicts at ever more seeds. `findings.py` shows
the advice beside each verdict.
"""

from typing import NamedTuple

from grid.analysis.advice import advice_for
from grid.analysis.commands import launch_command
from grid.analysis.evidence import Evidence
from mmt.scoring.looks import FEWEST_PLANNED


class NextStep(NamedTuple):
    """Advice on an open verdict. Both fields are empty where there is nothing to settle."""

    sentence: str = ""  # without its full stop
    command: str = ""  # empty too if no command of ours would help


def next_step(evidence: Evidence) -> NextStep:
    """Advise more seeds for an open verdict, or a larger test set if no seeds would settle it.

    A settled verdict gets no advice. Nor does an incomplete one, since each of its gaps has a
    remedy of its own.
    """
    verdict = evidence.verdict
    if verdict.gaps or not evidence.is_open(verdict.rows):
        return NextStep()

    experiment = evidence.candidate.system.experiment
    advice = advice_for(experiment)
    # One seed says nothing of the variance between seeds, so nothing can be predicted from it.
    if not verdict.has_one_seed and evidence.is_hopeless:
        too_small = "The test set is too small for any number of seeds to settle this"
        return NextStep(f"{too_small}. {advice.enlarge_test_set}")
    if experiment.is_of_files:
        return _for_files(evidence, advice.add_seeds)
    return _for_a_space(evidence, advice.add_seeds)


def _for_files(evidence: Evidence, add_seeds: str) -> NextStep:
    """Advise a user who trains their systems themselves, so that there is no command to give."""
    if not evidence.verdict.has_one_seed and (count := evidence.likely_seeds()):
        return NextStep(f"{add_seeds}. About {count} seeds in all would probably settle this")
    return NextStep(add_seeds)


def _for_a_space(evidence: Evidence, add_seeds: str) -> NextStep:
    """Advise running the seeds that the space still plans, or else adding enough new ones."""
    candidate = evidence.candidate
    has_one_seed = evidence.verdict.has_one_seed
    if candidate.has_next_look or not candidate.has_ended:
        resume = "Run the same command again to add the seeds that are still to come"
        command = launch_command(candidate.system.experiment)
        return NextStep(add_seeds if has_one_seed else resume, command)

    twice_as_many = 2 * candidate.system.planned
    if has_one_seed:
        return NextStep(add_seeds, _with_seeds(evidence, max(FEWEST_PLANNED, twice_as_many)))
    if count := evidence.likely_seeds():
        sentence = f"About {count} seeds in all would probably settle this"
        return NextStep(sentence, _with_seeds(evidence, count))
    sentence = "It may take very many seeds to settle this. More test sentences would help"
    return NextStep(sentence, _with_seeds(evidence, twice_as_many))


def _with_seeds(evidence: Evidence, count: int) -> str:
    """Return the command that runs the same space with this many seeds in all."""
    seeds = [str(seed) for seed in evidence.seeds_with(count)]
    return launch_command(evidence.candidate.system.experiment, seed=seeds)
