"""The advice that a verdict gives when something is missing, in words that suit its user.

A *verdict* says whether a model gains from its image. A user of `mmt-grid` improves one by changing
the *space*, the YAML file that lists the experiment, and running it again. A user of `mmt audit`
brings output files that they made themselves, so the same advice needs other words. A *control* is
a model that is trained for comparison: without images, on noise or on shuffled images.
"""

from dataclasses import dataclass

from grid.analysis.experiment import Experiment


@dataclass(frozen=True)
class Advice:
    """The remedy for each thing that a verdict may lack, as a sentence without its full stop."""

    add_controls: str
    add_test_set: str
    add_seeds: str
    enlarge_test_set: str
    remove_seen_sentences: str
    remove_obstacle: str


FOR_A_SPACE = Advice(
    add_controls="Add `controls: [text_only, noise, shuffled]` to the space, and run it again",
    add_test_set=(
        "Add a test set with images to the data. If it has no test set at all, "
        "`--set min_test_sentences=2000` takes one from training"
    ),
    add_seeds="Run it on more seeds",
    enlarge_test_set="The key min_test_sentences adds to it from the training set",
    remove_seen_sentences="Take the test sentences out of the training set, and run it again",
    remove_obstacle="Remove that cause, and run the space again",
)
FOR_FILES = Advice(
    add_controls="Add the outputs of the missing systems with --text-only, --noise and --shuffled",
    add_test_set="Give every system's outputs for the same test set",
    add_seeds="Train more seeds of every system, and add their files",
    enlarge_test_set="Translate a larger one with every system",
    remove_seen_sentences="Translate other sentences with every system",
    remove_obstacle="Remove that cause, and give the new outputs",
)


def advice_for(experiment: Experiment) -> Advice:
    """Return the advice for a user who brought output files, or else for one who ran a space."""
    return FOR_FILES if experiment.is_of_files else FOR_A_SPACE


def how_to_add(controls: list[str], experiment: Experiment) -> str:
    """Return what a user would write to add these controls, such as `--noise and --shuffled`."""
    if experiment.is_of_files:
        return " and ".join(f"--{control.replace('_', '-')}" for control in controls)
    return f"`controls: [{', '.join(controls)}]`"
