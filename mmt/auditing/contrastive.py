"""An audited system on a contrastive set: by perplexity, or else by its translations."""

from pathlib import Path

import numpy as np

from mmt.auditing import texts
from mmt.auditing.answers import Answers, Call
from mmt.auditing.subject import Subject
from mmt.data.album import Album, usual_places
from mmt.data.corpus import Split
from mmt.data.masking import read_mask
from mmt.data.text import read_aligned
from mmt.data.tokenizing import detokenize
from mmt.errors import InputError
from mmt.evaluation.contrastive import read_contrasts
from mmt.scoring.contrastive import hits_by_outputs, hits_of
from mmt.support.console import say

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
        sides = ([subject.prepared(line, 1) for line in lines] for lines in self.text[1:])
        scoring = [list(map(Call, sources, own, targets)) for targets in sides]
        self._calls = scoring if subject.scores else [list(map(Call, sources, own))]

    @property
    def calls(self) -> list[Call]:
        return [call for each in self._calls for call in each]

    def hits(self, answers: Answers) -> np.ndarray:
        """A reply that failed is a tie."""
        answers.ask(self.subject, self.calls)
        given = [[answers[call] for call in each] for each in self._calls]
        if self.subject.scores:
            right, wrong = (np.divide(*np.array(each).T) for each in given)
            return hits_of(wrong - right)
        if failed := given[0].count(None):
            say(f"{failed:,} of {len(given[0]):,} calls failed, and count as ties.")
        outputs, language = [each or "" for each in given[0]], self.subject.languages[1]
        if self.subject.tokenized:
            outputs = [detokenize(each, language) for each in outputs]
        return hits_by_outputs(outputs, *self.text[1:])
