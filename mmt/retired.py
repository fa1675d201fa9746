"""Released functions and constants that the project no longer uses. `moved.py` points here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmt import resolve
from mmt.config import Config, Options
from mmt.data.batching import Examples
from mmt.data.corpus import Split
from mmt.evaluation.audit import spoiled, spoiled_images
from mmt.evaluation.system import TrainedSystem
from mmt.fusions import FUSIONS
from mmt.fusions.lookup import find_fusion, fusion_of
from mmt.objectives import A2C
from mmt.scoring.sentence_metrics import SENTENCE_METRICS
from mmt.translation.translator import Translator
from mmt.trial.data_folder import DataFolder
from mmt.vision.banks import Bank
from mmt.vision.sources import image_names

SHARED: list[type[Options]] = [*resolve.SHARED[:3], A2C.options, *resolve.SHARED[3:]]
STATISTICS = {name: SENTENCE_METRICS[name].of for name in ("bleu", "nll")}
SLOW_FUSIONS = {name: f.relative_cost for name, f in FUSIONS.items() if f.relative_cost != 1}


def fusion_keys(fusion: str) -> set[str]:
    return set(find_fusion(fusion).kind.options.model_fields)


def retriever_id(config: Config, folder: DataFolder) -> str | None:
    return fusion_of(config).kind.data_identity(config.fusion, folder.training_data(config))


def mirror(translator: Translator) -> Any:
    (network,) = A2C(translator.config).helpers(translator.model).values()
    return network.to(translator.device)


def can_audit(translator: Translator, split: Split) -> bool:
    names = image_names(split)
    own = Bank((len(names),), lambda rows: rows) if translator.needs_images else None
    return next(spoiled_images(TrainedSystem(translator), split, own), None) is not None


@contextmanager
def wrong_images(
    translator: Translator, split: Split, images: Bank | None, shuffle: int | None
) -> Iterator[Examples]:
    fusion = translator.model.fusion
    seen = fusion.images_seen(images, image_names(split))
    assert seen is not None
    with fusion.seeing_instead(spoiled(*seen, translator.config.system.seed, shuffle)) as own:
        yield translator.examples(split.source, split.target, own)
