"""A plan made from a launch's record, which needs no data, no space file and no plug-in."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from grid.plan import Given, Plan, typed_key
from grid.records.stand_ins import stand_ins
from grid.space import Space
from mmt.config import Config
from mmt.data.corpus import Split
from mmt.errors import damaged
from mmt.support.files import read_versioned, write_json
from mmt.trial.data_folder import DataFolder
from mmt.trial.identity import Identity
from mmt.trial.launches import FORMAT, REMEDY, Launch
from mmt.trial.results_folder import Store

HELD_OUT = "held-out.json"
NOT_RECORDED = "They had not been launched. The space's own command, with its data, runs them."


def write_held_out(plan: Plan, folder: Path) -> None:
    """Further metrics need the references, and resampling needs the images' names."""
    texts = {
        pair: [asdict(split) for name, split in plan.data.splits(pair).items() if name != "train"]
        for pair in plan.pairs
    }
    training = {pair: len(plan.data.splits(pair).get("train", ())) for pair in plan.pairs}
    write_json(folder / HELD_OUT, {"format": FORMAT, "splits": texts, "training": training})


class RecordedData(DataFolder):
    """The held-out text. Of the training text it knows only the hash and the length."""

    def __init__(self, launch: Launch) -> None:
        self.root, self._digests = Path(launch.data), launch.texts
        try:
            stored = read_versioned(launch.folder / HELD_OUT, FORMAT, REMEDY)
        except FileNotFoundError:
            raise damaged(launch.folder / HELD_OUT, REMEDY) from None
        self._texts, self._training = stored["splits"], stored.get("training", {})
        self.splits = {pair: self._recorded(pair) for pair in self._texts}.__getitem__

    def _recorded(self, pair: str) -> dict[str, Split]:
        train = Split("train", [""] * self._training.get(pair, 0), [], None)
        splits = [
            *[train] * ("train" in self._digests[pair]),
            *(Split(**each) for each in self._texts[pair]),
        ]
        for split in splits:
            vars(split)["text_digest"] = self._digests[pair][split.name]
        return {split.name: split for split in splits}

    def photo(self, *_: Any, **__: Any) -> None:
        return None


class RecordedPlan(Plan):
    def __init__(self, launch: Launch, store: Store) -> None:
        self.launch, self._recorded = launch, {cell.given: cell for cell in launch.cells}
        space, data = Space(**launch.space), RecordedData(launch)
        super().__init__(space, launch.overrides, data, store, stand_ins(launch.plug_ins))
        self.flags = launch.flags

    def locate(self, given: Given, config: Config) -> tuple[Identity | None, str | None]:
        cell = self._recorded.get(typed_key(given))
        if cell is None or cell.id is None:
            return None, cell.lack if cell else NOT_RECORDED
        return Identity(cell.id, cell.stages, {}), None
