"""Scoring a trained model on one split, with the right images and with other ones.

This is the last step of a *trial*, which is one run of one model. The other images show whether the
model depends on its image: they are the split's own, dealt to the wrong sentences, and then the
mean of all those images.

A *bank* holds a row of features for each image. The *fusion* is the part of the model that reads
them. NLL is the negative log-likelihood of the reference translations.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmt.data.split import Split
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

NLL_DECIMALS = 4  # A smaller difference in a sentence's NLL is rounding error, and no evidence.


class OtherImages(NamedTuple):
    """Images that a model is given in place of the right ones."""

    name: str  # under which its outputs are stored, such as `wrong-1` or `mean`
    bank: Bank  # replaces the images that the fusion sees, which may be retrieved ones
    rows: np.ndarray | None = None  # whose image each sentence gets, if they are the sentences' own


def evaluate(
    translator: Translator, split: Split, images: Bank | None, translates_wrongly: bool
) -> SplitScores:
    """Translate a split and score it. A split without references is only translated.

    NLL is always measured with other images too. Translating with them takes far longer, so that
    is done only if `translates_wrongly`.
    """
    language = _target_language(translator)
    tokenized = translator.translate(split.source, images)
    written = translator.as_stored(tokenized)
    masked_sources = [translator.mask.apply(sentence) for sentence in split.source]
    outputs = SplitOutputs(masked_sources, {RIGHT: written})
    if split.target is None:
        return SplitScores(outputs)

    outputs.translations[RIGHT], outputs.steps = _as_scored(written, split, language)
    with_right_images = likelihoods(translator, split.source, split.target, images)
    outputs.nll[RIGHT] = with_right_images.counts
    _add_outputs_with_other_images(outputs, translator, split, images, translates_wrongly)

    scored = score_outputs(outputs, split.references, language)
    if split.scored_as:
        # The model read and wrote raw text, so it also gets a score on that text as it is.
        outputs.as_written = written
        raw_bleu, signature = metrics.sacrebleu(written, split.target, language)
        scored.scores["raw_bleu"] = raw_bleu
        scored.signatures["raw_bleu"] = signature
        corpus_form = Form.of(split.scored_as.target or [])
        tokenized, _ = corpus_form.convert(written, language)
    scored.scores |= _scores_on_tokens(translator, split, tokenized)
    scored.scores |= with_right_images.figures

    wrong_counts = scored.counts.get("wrong_nll")  # (shuffles, sentences, 2): nats, and tokens
    if wrong_counts is not None:
        wrong_nll = wrong_counts[..., 0]
        scored.scores["awareness_p"] = awareness_p(
            with_right_images.nll, wrong_nll, split.image_ids
        )
    return scored


def _target_language(translator: Translator) -> str:
    return translator.config.system.pair.split("-")[1]


def _add_outputs_with_other_images(
    outputs: SplitOutputs,
    translator: Translator,
    split: Split,
    images: Bank | None,
    translates_wrongly: bool,
) -> None:
    """Add to `outputs` the NLL, and perhaps the translations, with each kind of other images."""
    assert split.target is not None
    for other in other_images(translator, split, images):
        with translator.model.fusion.seeing_instead(other.bank) as sentence_images:
            with_other_images = likelihoods(translator, split.source, split.target, sentence_images)
            outputs.nll[other.name] = with_other_images.counts
            if translates_wrongly:
                written = translator.as_stored(translator.translate(split.source, sentence_images))
                lines, _ = _as_scored(written, split, _target_language(translator))
                outputs.translations[other.name] = lines
        if other.rows is not None:
            outputs.wrong_rows.append(other.rows)


def _scores_on_tokens(
    translator: Translator, split: Split, tokenized: list[str]
) -> dict[str, float]:
    """Return the scores that need the corpus's own tokens: the reward, and masked colours.

    The reward is the score that reinforcement learning optimises. The other scores say how often a
    colour word that was hidden in the source is translated rightly.
    """
    in_tokens = split.scored_as or split
    sources = in_tokens.source
    references = in_tokens.target or []
    scores = {"reward": reward_of(translator.config).mean(tokenized, references)}

    if split.references.raw:  # The lists of colour words are in lower case.
        sources = lowered(sources)
        tokenized = lowered(tokenized)
        references = lowered(references)
    language = _target_language(translator)
    return scores | color_accuracy(sources, tokenized, references, translator.mask, language)


def _as_scored(lines: list[str], split: Split, language: str) -> Changed:
    """Return translations in the references' form, with the steps that brought them into it.

    A pretrained model writes raw text. Its scores compare with other systems' only in that form.
    """
    if split.scored_as is None or split.references.raw:
        return lines, ()
    return in_references_form(lines, split.references, language)


def other_images(
    translator: Translator, split: Split, sentence_images: Bank | None
) -> Iterator[OtherImages]:
    """Yield several shuffles of the images that the model sees, and then their mean image.

    No shuffle leaves an image with its own sentence. Nothing is yielded if the setting
    `audit_shuffles` is 0, if the model sees no image, or if there is only one image.
    """
    shuffles = translator.config.decoding.audit_shuffles
    if not shuffles:
        return
    seen = translator.model.fusion.images_seen(sentence_images, split.local_image_ids)
    if seen is None:
        return
    bank, image_ids = seen
    if len(set(image_ids)) == 1:
        say(f"{split.name} has only one image, so there is no wrong one to audit it with.")
        return

    # Most models see the very bank that was passed in. A retrieving model sees a pool of training
    # images instead, whose rows are not the split's sentences.
    follows_sentences = bank is sentence_images
    for shuffle in range(shuffles):
        generator = stream(translator.config.system.seed, "audit", shuffle)
        rows = derangement(image_ids, generator)
        sentence_rows = rows if follows_sentences else None
        name = wrong_images(shuffle)
        yield OtherImages(name, bank.swapped(rows), sentence_rows)
    yield OtherImages("mean", bank.averaged())


def awareness_p(right: np.ndarray, wrong: np.ndarray, images: list[str]) -> float:
    """Return the p of Elliott's (2018) test of whether wrong images raise a model's NLL.

    `right` is each sentence's NLL, `wrong` the same for each shuffle, and `images` names each
    sentence's image. Each shuffle gets Wilcoxon's test, over images. The shuffles share their
    sentences, so they are joined by Bonferroni's rule, and not by Fisher's.
    """
    from scipy import stats  # Its import would delay a trial's first update by a second.

    _, image_of_row = np.unique(images, return_inverse=True)
    p_values = []
    for shuffled_nll in wrong:
        rise_by_sentence = np.round(shuffled_nll - right, NLL_DECIMALS)
        rise_by_image = np.bincount(image_of_row, weights=rise_by_sentence)
        if rise_by_image.any():
            p_values.append(stats.wilcoxon(rise_by_image, alternative="greater").pvalue)
        else:
            p_values.append(1.0)
    return float(min(1, len(p_values) * min(p_values)))
