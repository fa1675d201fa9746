"""The `mmt` command. Each of its commands imports what it needs when it runs."""

from mmt.cli.audit import audit
from mmt.cli.features import features
from mmt.cli.keys import keys
from mmt.cli.options import TakingLists
from mmt.cli.results import prune, show, trials
from mmt.cli.score import compare, score
from mmt.cli.train import check, train
from mmt.cli.translate import contrast, translate
from mmt.support import command_line

app = command_line.new_app("Train, use and score multimodal translation models.")
for command in (keys, check, features, train, translate, score, contrast, trials, show, prune):
    app.command()(command)
app.command(cls=TakingLists)(compare)
app.command(cls=TakingLists)(audit)


def main() -> None:
    command_line.run(app)
