"""The `mmt` command. Each of its commands imports what it needs when it runs."""

from mmt.cli import audit, controls, features, fetch, keys, results, score, train, translate
from mmt.cli.options import TakingLists
from mmt.support import command_line

app = command_line.new_app("Train, use and score multimodal translation models.")
for command in (
    *(fetch.fetch, keys.keys, train.check, features.features, train.train, controls.controls),
    *(translate.translate, score.score, translate.contrast),
    *(results.trials, results.show, results.prune),
):
    app.command()(command)
app.command(cls=TakingLists)(score.compare)
app.command(cls=TakingLists)(audit.audit)


@app.callback()
def _before_any_command(version: command_line.Version = False) -> None:
    pass


def main() -> None:
    command_line.run(app)
