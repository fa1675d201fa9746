"""An experiment's methods: a paragraph for a paper, tables for its appendix, and the command.

They say only what happened. Each kind of trial gives an account of its own finished runs
(`account.py`), `statements.py` joins those accounts, and `procedure.py` adds how the systems were
compared. The report's page takes its words for the corpus and for each system from here too.

A *system* is one choice of all the settings but the seed, and a *trial* is one run of it. The kinds
of trial are our own training, a user's training program, an audit of a finished model, and files of
outputs. A *mask* hides source words from a system.
"""

from collections import Counter
from functools import cached_property

from grid.analysis.commands import launch_command
from grid.analysis.experiment import SeedGroup
from grid.analysis.findings import Findings
from grid.analysis.results import Results
from grid.report.methods import appendix, corpus, procedure, provenance
from grid.report.methods.corpus import Subject
from grid.report.methods.kinds import account_of
from grid.report.methods.statements import Groups, Topic, joined
from mmt.support.console import counted, listed
from mmt.support.table import Table


class Methods:
    """The methods of an experiment as it stands. Systems without a finished run are left out."""

    def __init__(self, results: Results, findings: Findings) -> None:
        self._results = results
        self._findings = findings
        self._experiment = results.experiment
        self._accounts = [account_of(group) for group in results.systems if group.done_cells]
        self._systems = [account.system for account in self._accounts]
        self._groups = Groups({account.system: account.groups() for account in self._accounts})

    @cached_property
    def subject(self) -> Subject:
        """The corpus, the languages and the mask, which head the report's page."""
        return Subject.of(self._experiment)

    def phrase(self, group: SeedGroup) -> str:
        """Say what a system is, in a noun phrase. It need not have a finished run."""
        return account_of(group).phrase

    @property
    def command(self) -> str:
        """The command that runs this experiment."""
        return launch_command(self._experiment)

    @property
    def origin(self) -> dict[str, str]:
        """Where the results came from, as facts under their labels."""
        return provenance.origin(self._experiment, self._accounts)

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The appendix's tables, by the names of their files. Empty until a run has finished."""
        if not self._accounts:
            return {}
        tables = {
            "settings": appendix.settings_table(self._accounts, self._groups),
            "systems": appendix.systems_table(self._accounts, self._groups),
            "software": appendix.software_table(self._accounts),
        }
        return {name: table for name, table in tables.items() if table.rows}

    @property
    def text(self) -> str:
        """The content of `methods.txt`: the paragraph, and then the command."""
        parts = [self.paragraph, f"This command runs the experiment:\n{self.command}\n"]
        return "\n\n".join(filter(None, parts))

    @cached_property
    def paragraph(self) -> str:
        """The paragraph for a paper, or "" until a run has finished."""
        if not self._accounts:
            return ""
        results = self._results
        statements = {account.system: account.statements() for account in self._accounts}
        by_topic = joined(statements, self._groups)

        sentences = procedure.unfinished_sentences(results)
        sentences += corpus.data_sentences(self._experiment, self._systems)
        sentences += by_topic.pop(Topic.MASK)
        if len(results.systems) > 1:
            sentences.append(self._overview())
        for topic, of_topic in by_topic.items():
            sentences += of_topic
            if topic == Topic.SEEDS:
                sentences += procedure.diverged_sentences(results)
                sentences += procedure.tuning_sentences(results, self._findings)
        sentences += procedure.contrastive_sentences(results)
        sentences += procedure.verdict_sentences(self._findings)
        sentences += procedure.interval_sentences(results, self._findings)
        sentences.append(self._software())
        return " ".join(sentences)

    def _overview(self) -> str:
        """Say how many systems have results, and how those systems came about."""
        finished = len(self._accounts)
        planned = len(self._results.systems)
        systems = counted(finished, "system")
        if finished < planned:
            systems = f"{finished:,} of {planned:,} planned systems"

        roles = Counter(account.role for account in self._accounts)
        if len(roles) > 1:
            counts = [f"{count:,} {role}" for role, count in roles.items()]
            return f"We evaluated {systems}: {listed(counts)}."
        (role,) = roles
        return f"We evaluated {systems}, {'each ' if finished > 1 else ''}{role}."

    def _software(self) -> str:
        """Return the sentence with this program's version and sacreBLEU's signature for BLEU.

        The signature is left to the appendix unless all the systems have the same one.
        """
        versions = provenance.versions(self._accounts).get("mmt-grid", [])
        program = f"mmt-grid {listed(versions)}".strip()
        signatures = provenance.signatures(self._experiment, self._systems).get("BLEU", [])
        if len(signatures) != 1:
            return f"The experiment was run with {program}."
        return (
            f"The experiment was run with {program}, and BLEU was computed with sacreBLEU "
            f"({signatures[0]})."
        )
