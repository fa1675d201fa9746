"""One test set as an audit uses it: which calls it gives rise to, and how their answers score.

An *audit* tests whether a finished system uses its images, and a *call* asks the system about one
sentence with one image. Every sentence is translated with its right image, with a wrong one from
each shuffle, with a blank image, with noise and with none. A system that gives probabilities also
scores the reference with each of those. `trial/audit.py` has one `AuditedSet` for each split.

A *reading* is the translation that was found in a reply, or a failure. A *mask* hides source words.
*Raw* text is untokenised. In a *contrastive set*, each line also has an incorrect translation, and
a *hit* is a line on which the system prefers the correct one.
"""

from functools import cached_property

import numpy as np

from mmt.auditing.answers import Answers, Call
from mmt.auditing.conditions import ImageConditions, Picture
from mmt.auditing.questions import Questions, Readings
from mmt.auditing.replies import Failure, counted_causes, faults_of, texts_of
from mmt.auditing.system import AuditedSystem
from mmt.data.masking import Mask
from mmt.data.split import Split
from mmt.data.text_forms import (
    Changed,
    as_plain_words,
    detokenized_if_tokens,
    in_references_form,
)
from mmt.data.tokenizing import detokenize, tokenize_cased
from mmt.errors import InputError
from mmt.scoring.contrastive import contrastive_scores, hits_by_outputs, hits_of
from mmt.scoring.metrics import mean_of
from mmt.scoring.split_scores import RIGHT, SplitOutputs, SplitScores, score_outputs, wrong_images
from mmt.scoring.word_accuracy import color_accuracy_of_text
from mmt.support.files import digest
from mmt.translation.contrastive import (
    SOURCE_SIDE,
    TARGET_SIDE,
    incorrect_translations,
    is_contrastive,
)

# Among the calls to score, those of a contrastive set's incorrect translations.
INCORRECT = "incorrect"


class AuditedSet:
    """A split of the corpus, or its first lines, with the images that one system is shown on it."""

    def __init__(
        self,
        system: AuditedSystem,
        whole: Split,
        as_written: Split,
        conditions: ImageConditions,
        mask: Mask,
    ) -> None:
        """`whole` is the split in the corpus's form, and `as_written` the same as raw text."""
        self.system = system
        self.whole = whole
        self.conditions = conditions
        self._mask = mask
        self.split = whole.with_image_ids(conditions.names).first(system.options.audit_limit)
        written = as_written.first(len(self.split))
        self._raw_sources = written.source
        self._raw_references = list(written.target or [])

    @property
    def name(self) -> str:
        return self.split.name

    # What decides its result

    def content_hashes(self) -> dict[str, str]:
        """Hash the set's text and images for the audit's id.

        Stored audits are found by that id, so these names and what they hash must not change.
        """
        hashes = {
            "text": self.split.text_digest,
            "raw text": digest([self._raw_sources, self._raw_references]),
            "images": digest([picture.key for picture in self.conditions.own]),
        }
        if self.split.incorrect:
            hashes["incorrect"] = digest(self.split.incorrect)
        return hashes

    @property
    def has_copied_images(self) -> bool:
        """Whether one image has several names in this set, which changes the wrong images."""
        return bool(self.whole.images) and self.conditions.names != self.whole.image_names

    # Its calls

    @cached_property
    def questions(self) -> Questions:
        """Every call about this set. The system must have been started."""
        sources, references = self._text_for_system()
        pictures = self._pictures()
        translating = {}
        scoring = {}
        for images, shown in pictures.items():
            translating[images] = list(map(Call, sources, shown))
            if self.system.scores:
                scoring[images] = list(map(Call, sources, shown, references))
        if self.system.scores and self._incorrect:
            targets = [self.system.prepared(line, TARGET_SIDE) for line in self._incorrect]
            scoring[INCORRECT] = list(map(Call, sources, pictures[RIGHT], targets))
        return Questions(self.system, self._raw_references, translating, scoring)

    def _text_for_system(self) -> tuple[list[str], list[str]]:
        """Return the masked sources and the references, in the form that the system reads."""
        system = self.system
        if system.reads_corpus_text(self.split):
            sources = self.split.source
            references = self.split.target or []
        else:
            sources = [system.prepared(line, SOURCE_SIDE) for line in self._raw_sources]
            references = [system.prepared(line, TARGET_SIDE) for line in self._raw_references]
        return [self._masked(line) for line in sources], references

    def _masked(self, sentence: str) -> str:
        """Hide the mask's words. A mask counts tokens, so raw text is tokenised for it and back."""
        if self.system.tokenized or self._mask == Mask():
            return self._mask.apply(sentence)
        language = self.system.languages[SOURCE_SIDE]
        return detokenize(self._mask.apply(tokenize_cased(sentence, language)), language)

    @cached_property
    def _wrong_rows(self) -> list[np.ndarray]:
        """For each shuffle, the line whose image each line is given.

        They are drawn on the whole split, so that a whole audit reuses a short one's answers.
        """
        seed = self.system.options.audit_seed
        shuffles = range(self.system.config.system.audit_shuffles)
        return [self.conditions.wrong_rows(seed, n)[: len(self.split)] for n in shuffles]

    def _pictures(self) -> dict[str, list[Picture | None]]:
        """Return each line's picture, under the names of the images: right, wrong-1 and so on."""
        conditions = self.conditions
        lines = len(self.split)
        pictures: dict[str, list[Picture | None]] = {RIGHT: [*conditions.own[:lines]]}
        for shuffle, rows in enumerate(self._wrong_rows):
            pictures[wrong_images(shuffle)] = [conditions.own[row] for row in rows]
        pictures["blank"] = [conditions.blank] * lines
        pictures["noise"] = [conditions.noise] * lines
        if self.system.takes_none:
            pictures["none"] = [None] * lines
        return pictures

    # As a contrastive set

    @cached_property
    def _incorrect(self) -> list[str]:
        """Each line's translation that does not fit its image. Empty unless contrastive."""
        if not is_contrastive(self.whole):
            return []
        return incorrect_translations(self.split, self._raw_references)

    def contrastive_questions(self) -> Questions:
        """Return only the calls that contrastive accuracy needs, all with the right images.

        A system that gives probabilities scores both translations. Any other system translates.
        """
        all_questions = self.questions
        if self.system.scores:
            scoring = {name: all_questions.scoring[name] for name in (RIGHT, INCORRECT)}
            return Questions(self.system, all_questions.references, translating={}, scoring=scoring)
        translating = {RIGHT: all_questions.translating[RIGHT]}
        return Questions(self.system, all_questions.references, translating, scoring={})

    def contrastive_hits(self, answers: Answers, readings: Readings) -> np.ndarray:
        """Return, for each line, whether the system prefers the correct translation.

        That is the one with the lower perplexity or, if the system gives no probabilities, the one
        that is nearer to its own reply. A reply that failed is a tie.
        """
        if self.system.scores:
            nats_a_token = mean_of(self._nll(answers, RIGHT))
            return hits_of(mean_of(self._nll(answers, INCORRECT)) - nats_a_token)
        outputs = texts_of(readings[RIGHT])
        if self.system.tokenized:
            outputs = [detokenize(output, self._target_language) for output in outputs]
        return hits_by_outputs(outputs, self._raw_references, self._incorrect)

    # Scoring its answers

    def score(self, answers: Answers, readings: Readings) -> SplitScores:
        """Score the system's translations and probabilities with each kind of image."""
        outputs = self._outputs(answers, readings)
        scored = score_outputs(outputs, self.split.references, self._target_language)
        if self.system.config.system.mask != "none":
            scored.scores |= self._masked_color_accuracy(outputs)
        scored.scores["failed_calls"] = sum(len(rows) for rows in outputs.failures.values())
        if self._incorrect:
            hits = self.contrastive_hits(answers, readings)
            scored.scores |= contrastive_scores(hits, self.split.groups)
        return scored

    @property
    def _target_language(self) -> str:
        return self.system.languages[TARGET_SIDE]

    def _nll(self, answers: Answers, images: str) -> np.ndarray:
        """Return each sentence's negative log-likelihood and number of tokens, as (sentences,
        2).

        `images` names the list of calls: a kind of image, or INCORRECT.
        """
        return np.array([answers[call] for call in self.questions.scoring[images]])

    def _outputs(self, answers: Answers, readings: Readings) -> SplitOutputs:
        """Gather the answers into the form that every kind of trial is scored in.

        A set is refused if every call with the right image failed.
        """
        faults = faults_of(readings[RIGHT])
        if len(faults) == len(self.split):
            raise InputError(
                f"{self.system.options.label} translated no sentence of {self.name}. Of the "
                f"replies, {counted_causes(faults)}. Leave it out with audit_splits."
            )
        outputs = SplitOutputs(self.questions.sources, wrong_rows=self._wrong_rows)
        for images, replies in readings.items():
            outputs.translations[images], steps = self._in_scored_form(texts_of(replies))
            outputs.failures[images] = [
                row for row, reply in enumerate(replies) if isinstance(reply, Failure)
            ]
            if images == RIGHT:
                outputs.steps = steps
            if self.system.scores:
                outputs.nll[images] = self._nll(answers, images)
        return outputs

    def _in_scored_form(self, replies: list[str]) -> Changed:
        """Bring replies into the references' form. Return them with the steps that this took."""
        system = self.system
        references = self.split.references
        language = self._target_language
        lines, steps = as_plain_words(replies)
        if system.options.audit_extract:
            steps = ("extract", *steps)
        if system.reads_corpus_text(self.split) and not references.raw:
            return lines, steps

        if system.tokenized:
            lines = [detokenize(line, language) for line in lines]
        elif not references.raw:  # A chat model may write tokens in only some of its replies.
            lines = [detokenized_if_tokens(line, language) for line in lines]
        lines, further_steps = in_references_form(lines, references, language)
        return lines, steps + further_steps

    def _masked_color_accuracy(self, outputs: SplitOutputs) -> dict[str, float]:
        """Score how often the system names a colour that the mask hid from it."""
        answered = outputs.answered(RIGHT)

        def answered_lines(lines: list[str]) -> list[str]:
            return [lines[row] for row in answered]

        return color_accuracy_of_text(
            answered_lines(self.split.source),
            answered_lines(outputs.translations[RIGHT]),
            answered_lines(self.split.references),
            self.split.references.raw,
            self._mask,
            self._target_language,
        )
