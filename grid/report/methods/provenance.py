"""Say where an experiment's results came from: its data, dates, hardware, software and code.

The report's page and the appendix of its methods show these, so that a reader can repeat the
experiment. An *account* (see `account.py`) is what one system tells the report's methods section
about itself. A system's `origins` hold what each of its runs (*trials*) recorded of its
environment.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from grid.analysis.experiment import Experiment
from grid.report.methods.account import Account
from grid.report.methods.statements import Systems
from grid.report.methods.words import value_text
from mmt.support.version import commit

SHORT_HASH = 10  # characters of a commit or a revision


def signatures(experiment: Experiment, systems: Systems) -> dict[str, list[str]]:
    """Return each metric's sacreBLEU signatures, which say exactly how it was computed."""
    labels = {name: measure.scale.label for name, measure in experiment.measures.items()}
    by_label: dict[str, dict[str, None]] = {}
    for system in systems:
        for result in system.results:
            for metric, signature in result["signatures"].items():
                if metric in labels:
                    by_label.setdefault(labels[metric], {})[signature] = None
    return {label: list(texts) for label, texts in by_label.items()}


def versions(accounts: Sequence[Account]) -> dict[str, list[str]]:
    """Return the versions of each package that had a part in the results, by its name."""
    by_package: dict[str, set[str]] = {}
    for account in accounts:
        for trial in account.system.origins:
            for package in account.packages:
                if package in trial.versions:
                    by_package.setdefault(package, set()).add(trial.versions[package])
    return {package: sorted(used) for package, used in by_package.items()}


def environment(accounts: Sequence[Account]) -> dict[str, list[str]]:
    """Return what the results were computed with, under labels such as "Hardware"."""
    facts: dict[str, set[str]] = {}
    for account in accounts:
        its_facts = account.environment() | {"Pretrained parts": _pretrained_parts(account)}
        for label, values in its_facts.items():
            facts.setdefault(label, set()).update(values)
    return {label: sorted(values) for label, values in facts.items() if values}


def _pretrained_parts(account: Account) -> list[str]:
    """List the pretrained models that a system's runs loaded, each with its revision."""
    parts = []
    for trial in account.system.origins:
        for name, revision in trial.pretrained.items():
            parts.append(f"{value_text('pretrained', name)} at {revision[:SHORT_HASH]}")
    return parts


def commits(systems: Systems) -> list[str]:
    """List the commits of mmt-grid that had a part in the trials."""
    full_hashes: set[str] = set()
    for system in systems:
        full_hashes.update(system.trained_with("commit"))
    return sorted(full_hash[:SHORT_HASH] for full_hash in full_hashes)


def origin(experiment: Experiment, accounts: Sequence[Account]) -> dict[str, str]:
    """Return the facts under the page's "Where this came from", by their labels."""
    systems = [account.system for account in accounts]
    facts = {"Data": str(experiment.data), "Run": _days(systems)}
    for label, values in environment(accounts).items():
        facts[label] = "; ".join(values)

    of_report = (commit() or "")[:SHORT_HASH] or "not recorded"
    facts["Commit"] = f"{of_report} for this report"
    if systems:
        of_trials = ", ".join(commits(systems)) or "not recorded"
        facts["Commit"] = f"{of_trials} for the trials, and {of_report} for this report"
    facts["Report made"] = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    return {label: text for label, text in facts.items() if text}


def _days(systems: Systems) -> str:
    """Return the day on which the trials began, or the first and last such day, or ""."""
    days = set()
    for system in systems:
        for trial in system.origins:
            if trial.started:
                days.add(trial.started.partition("T")[0])
    if len(days) < 2:
        return "".join(days)
    return f"{min(days)} to {max(days)}"
