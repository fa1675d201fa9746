"""The `mmt` command."""

from mmt.cli import options
from mmt.cli.commands.audit import audit
from mmt.cli.commands.check import check
from mmt.cli.commands.compare import TakingLists, compare
from mmt.cli.commands.contrast import contrast
from mmt.cli.commands.features import features
from mmt.cli.commands.keys import keys
from mmt.cli.commands.results import prune, show, trials
from mmt.cli.commands.score import score
from mmt.cli.commands.train import train
from mmt.cli.commands.translate import translate

app = options.new_app("Train, use and score multimodal translation models.")
for command in (keys, check, features, train, translate, score, contrast, trials, show, prune):
    app.command()(command)
app.command(cls=TakingLists)(compare)
app.command(cls=TakingLists)(audit)


def main() -> None:
    options.run(app)
