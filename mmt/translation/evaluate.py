"""A trained model on one split, with the right images and with wrong ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmt.data.corpus import Split
from mmt.data.text_forms import Changed, Form, in_references_form, lowered
from mmt.scoring import metrics
from mmt.scoring.rewards import reward_of
from mmt.scoring.split_scores import RIGHT, SplitOutputs, SplitScores, score_outputs, wrong_images
from mmt.scoring.word_accuracy import color_accuracy
from mmt.support.console import say
from mmt.support.randomness import stream
from mmt.translation.likelihood import likelihoods
from mmt.translation.translator import Translator
from mmt.vision.banks import Bank, derangement


class OtherImages(NamedTuple):
    name: str
    bank: Bank  # in place of those that the fusion sees
    rows: np.ndarray | None = None  # whose image each sentence gets, if they are the sentences' own


def evaluate(
    translator: Translator, split: Split, images: Bank | None, translates_wrongly: bool
) -> SplitScores:
    """NLL is measured with wrong images too. With `translates_wrongly`, so are translations."""
    language = translator.config.system.pair.split("-")[1]
    tokenized = translator.translate(split.source, images)
    written = translator.as_stored(tokenized)
    outputs = SplitOutputs(list(map(translator.mask.apply, split.source)), {RIGHT: written})
    if split.target is None:
        return SplitScores(outputs)
    outputs.translations[RIGHT], outputs.steps = _as_scored(written, split, language)
    measured = likelihoods(translator, split.source, split.target, images)
    outputs.nll[RIGHT] = measured.counts

    for other in other_images(translator, split, images):
        with translator.model.fusion.seeing_instead(other.bank) as own:
            outputs.nll[other.name] = likelihoods(
                translator, split.source, split.target, own
            ).counts
            if translates_wrongly:
                lines = translator.as_stored(translator.translate(split.source, own))
                outputs.translations[other.name] = _as_scored(lines, split, language)[0]
        if other.rows is not None:
            outputs.wrong_rows.append(other.rows)

    found = score_outputs(outputs, split.references, language)
    corpus = split.scored_as or split
    if split.scored_as:
        outputs.as_written = written
        tokenized = Form.of(corpus.target or []).convert(written, language)[0]
        raw_bleu = metrics.sacrebleu(written, split.target, language)
        found.scores["raw_bleu"], found.signatures["raw_bleu"] = raw_bleu
    found.scores["reward"] = reward_of(translator.config).mean(tokenized, corpus.target or [])
    texts = [corpus.source, tokenized, corpus.target or []]
    sources, hypotheses, wanted = map(lowered, texts) if split.references.raw else texts
    found.scores |= color_accuracy(sources, hypotheses, wanted, translator.mask, language)
    found.scores |= measured.figures
    if (wrong := found.counts.get("wrong_nll")) is not None:
        found.scores["awareness_p"] = awareness_p(measured.nll, wrong[..., 0], split.image_ids)
    return found


def _as_scored(lines: list[str], split: Split, language: str) -> Changed:
    """Raw text is brought into the corpus's form, so that any two systems' scores compare."""
    if split.scored_as is None or split.references.raw:
        return lines, ()
    return in_references_form(lines, split.references, language)


def other_images(translator: Translator, split: Split, own: Bank | None) -> Iterator[OtherImages]:
    """Each derangement of the images that the model sees, if any, and then their mean."""
    shuffles, seed = translator.config.decoding.audit_shuffles, translator.config.system.seed
    if not shuffles:
        return
    if (seen := translator.model.fusion.images_seen(own, split.local_image_ids)) is None:
        return
    bank, names = seen
    if len(set(names)) == 1:
        say(f"{split.name} has only one image, so there is no wrong one to audit it with.")
        return
    for shuffle in range(shuffles):
        rows = derangement(names, stream(seed, "audit", shuffle))
        yield OtherImages(wrong_images(shuffle), bank.swapped(rows), rows if bank is own else None)
    yield OtherImages("mean", bank.averaged())


def awareness_p(right: np.ndarray, wrong: np.ndarray, images: list[str]) -> float:
    """Elliott's (2018) test, on the NLL of each image's sentences: Wilcoxon's for each shuffle.

    The shuffles share their sentences, so they are joined by Bonferroni's rule and not Fisher's.
    """
    from scipy import stats  # its import would delay the first update by a second

    image_of_row = np.unique(images, return_inverse=True)[1]
    # Rounding error is no evidence.
    shuffles = [np.bincount(image_of_row, np.round(nll - right, 4)) for nll in wrong]
    found = [stats.wilcoxon(c, alternative="greater").pvalue if c.any() else 1.0 for c in shuffles]
    return float(min(1, len(found) * min(found)))
