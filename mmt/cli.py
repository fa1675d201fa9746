"""The `mmt` command."""

from mmt.commands import shared
from mmt.commands.check import check
from mmt.commands.compare import TakingLists, compare
from mmt.commands.contrast import contrast
from mmt.commands.features import features
from mmt.commands.score import score
from mmt.commands.train import train
from mmt.commands.translate import translate

app = shared.new_app("Train, use and score multimodal translation models.")
for command in (check, features, train, translate, score, contrast):
    app.command()(command)
app.command(cls=TakingLists)(compare)


def main() -> None:
    shared.run(app)
