"""An audited system on a contrastive set: by perplexity, or else by its translations."""

from pathlib import Path

import numpy as np

from mmt.auditing import texts
from mmt.auditing.answers import Answers, Call
from mmt.auditing.questions import RIGHT, Questions, ask_all
from mmt.auditing.replies import fault_counts
from mmt.auditing.subject import Subject
from mmt.data.album import Album, usual_places
from mmt.data.corpus import Split
from mmt.data.masking import read_mask
from mmt.data.text import read_aligned
from mmt.data.tokenizing import detokenize
from mmt.errors import InputError
from mmt.evaluation.contrastive import read_contrasts
from mmt.scoring.contrastive import hits_by_outputs, hits_of

ORDER = "img.order"


class ContrastiveAudit:
    """Make it once the subject has started."""

    def __init__(self, subject: Subject, folder: Path, photos: Path | None) -> None:
        self.subject, self.text = subject, read_contrasts(folder, subject.config.system.pair)
        (names,) = read_aligned([folder / ORDER])
        if len(names) != len(self.text.source):
            counts = f"{len(names)} lines, for {len(self.text.source)} sentences"
            raise InputError(f"{folder / ORDER} has {counts}.")
        album = Album.at(
            [photos] if photos else usual_places(folder) or usual_places(folder.parent)
        )
        own = subject.gallery(Split(folder.name, self.text.source, None, names), album, None).own
        mask = read_mask(subject.config.system.mask)
        sources = [texts.masked(subject, subject.prepared(x, 0), mask) for x in self.text.source]
        translating, scoring = {}, {}
        if subject.scores:
            for name, lines in {"correct": self.text.correct, "other": self.text.incorrect}.items():
                targets = [subject.prepared(line, 1) for line in lines]
                scoring[name] = list(map(Call, sources, own, targets))
        else:
            translating[RIGHT] = list(map(Call, sources, own))
        self.questions = Questions(subject, self.text.correct, translating, scoring)

    def hits(self, answers: Answers) -> tuple[np.ndarray, list[str]]:
        """Each sentence's hit, and any warnings. A reply that failed is a tie."""
        ask_all(answers, [self.questions])
        if self.subject.scores:
            given = ([answers[call] for call in calls] for calls in self.questions.scoring.values())
            right, wrong = (np.divide(*np.array(nll).T) for nll in given)
            return hits_of(wrong - right), []
        readings = self.questions.read(answers)
        outputs = [reading.translation for reading in readings[RIGHT]]
        if self.subject.tokenized:
            outputs = [detokenize(output, self.subject.languages[1]) for output in outputs]
        faults = fault_counts(readings[RIGHT])
        warning = f"Of {len(outputs):,} replies, {'; '.join(faults)}. They count as ties."
        return hits_by_outputs(outputs, *self.text[1:]), [warning] if faults else []
