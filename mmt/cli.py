"""The `mmt` command."""

from mmt.commands import shared
from mmt.commands.train import train

app = shared.new_app("Train, use and score multimodal translation models.")
for command in (train,):
    app.command()(command)
app.callback()(lambda: None)


def main() -> None:
    shared.run(app)
