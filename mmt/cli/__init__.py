"""The `mmt` command, put together from its subcommands.

Each subcommand imports what it needs only when it runs, so that `--help` need not wait for torch.
"""

from mmt.cli import audit, controls, features, fetch, keys, results, score, train, translate
from mmt.cli.options import TakingLists
from mmt.support import command_line

COMMANDS = (  # in the order in which `mmt --help` lists them
    fetch.fetch,
    keys.keys,
    train.check,
    features.features,
    train.train,
    controls.controls,
    translate.translate,
    score.score,
    translate.contrast,
    results.trials,
    results.show,
    results.export,
    results.prune,
)
COMMANDS_TAKING_LISTS = (score.compare, audit.audit)  # one of their flags may have several files

app = command_line.new_app("Train, use and score multimodal translation models.")
for command in COMMANDS:
    app.command()(command)
for command_taking_lists in COMMANDS_TAKING_LISTS:
    app.command(cls=TakingLists)(command_taking_lists)


@app.callback()
def _before_any_command(version: command_line.Version = False) -> None:
    """Declare the flags that stand before any subcommand. `--version` acts as it is read."""


def main() -> None:
    """Run `mmt`. This is the entry point of the installed command."""
    command_line.run(app)
