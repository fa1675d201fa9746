"""What the user typed to `mmt-grid` about an experiment, and how a plan is made from that.

Planning imports torch, which takes seconds. So this file imports it only after the space has been
read and checked, and `--status` or `--report-only` can use the file without ever planning.

A *space* is the experiment's YAML file. A *plan* has read the space and the data, and so knows
which trials they come to. `grid/cli.py` builds the `Invocation`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from grid.report_choices import ReportChoices
from grid.space_files import read_space
from mmt.data.readers.download import data_root
from mmt.store.folders import Store
from mmt.support.files import cache_folder, made_once
from mmt.support.locks import locked
from mmt.trial.spelling import check_spelling

if TYPE_CHECKING:
    from grid.plan.plan import Plan


@dataclass(frozen=True)
class Invocation:
    """The part of a command that decides which trials it is about, and what its report shows."""

    space: str  # the name of a space, or its file
    overrides: dict[str, list[str]]  # the keys given with `--set`
    data: Path | None  # None unless the user named a data folder
    store: Store
    shown: ReportChoices
    flags: list[str]  # any other words that a command needs in order to resume this one
    rerun: bool

    def make_plan(self) -> "Plan":
        """Read the space, its plug-ins and its data from this machine, and plan its trials."""
        space = self.shown.applied_to(read_space(self.space))
        with space.named_in_errors():
            check_spelling(space.keys_and_values(self.overrides))
        # `space.data` is set only by a space that runs on the generated demo corpus by default.
        root = _demo_world() if space.data and not self.data else data_root(self.data)

        from grid.plan.plan import Plan
        from mmt.trial.data_folder import DataFolder

        plan = Plan(
            space,
            self.overrides,
            DataFolder(root),
            self.store,
            recall=not self.rerun,
            metrics=self.shown.metrics,
            flags=self.flags,
        )
        _ = plan.experiment  # This reads the data, so that a fault in it is raised here.
        return plan


def _demo_world() -> Path:
    """Return the folder of the demo's generated corpus, which is written on first use."""
    from grid.analysis.commands import DEMO_WORLD
    from mmt.trial import demo

    root = cache_folder() / f"{DEMO_WORLD}-{demo.REVISION}"
    with locked(root.with_suffix(".lock")):
        return made_once(root, demo.write_world)
