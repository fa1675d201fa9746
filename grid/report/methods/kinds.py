"""The one place where the methods choose among the kinds of trial, as `mmt.trial.kinds` does.

That module needs torch, which a report must do without. A *trial* is one run of a system, such as a
training or an audit. An *account* (see `account.py`) is what one system tells the report's methods
section about itself. A new kind of trial adds its account here.
"""

from grid.analysis.experiment import SeedGroup
from grid.report.methods.account import Account
from grid.report.methods.audited import AuditAccount
from grid.report.methods.output_files import OutputFilesAccount
from grid.report.methods.outside import OutsideTrainerAccount
from grid.report.methods.trained import TrainedAccount

# The first that fits is taken. A plug-in may have an option named `audit` or `trainer`, so the
# kind that can have plug-ins comes first.
ACCOUNTS: list[type[Account]] = [
    TrainedAccount,
    OutsideTrainerAccount,
    AuditAccount,
    OutputFilesAccount,
]


def account_of(group: SeedGroup) -> Account:
    """Return the account that suits a system's kind of trial, which its settings show."""
    for kind in ACCOUNTS:
        if kind.is_for(group.settings):
            return kind(group)
    raise NotImplementedError(f"No account is written for the kind of trial of {group.name}.")
