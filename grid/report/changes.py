"""What a wrong image changes in a model's translations."""

import io
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import count, takewhile
from pathlib import Path
from statistics import mean

from PIL import Image

from grid.analysis.seed_groups import SeedGroup
from grid.plan import Plan
from mmt.audit_keys import AuditConfig
from mmt.errors import InputError
from mmt.fusions.lookup import fusion_of
from mmt.scoring.records import ChangedSentence
from mmt.support.files import digest, replacing
from mmt.vision.photos import decode_photo

MOST_WORDS = 10
THUMBNAIL = (280, 280)
Marked = list[tuple[str, bool]]  # each word, and whether the other translation lacks it


@dataclass(frozen=True)
class Example:
    sentence: ChangedSentence
    right: Marked
    wrong: Marked
    photo: bytes | None


@dataclass(frozen=True)
class Changes:
    system: SeedGroup
    split: str
    words: list[tuple[str, int, int]]  # each with the times that it was lost, and written
    examples: list[Example]


def audited_split(system: SeedGroup) -> str:
    return system.splits[:2][-1]


def changed_share(system: SeedGroup) -> float | None:
    shares = system.values(audited_split(system), "changed_share") if system.done else []
    return mean(shares) if shares else None


def changes(plan: Plan, system: SeedGroup) -> Changes:
    """The words are counted over all its seeds, and the examples are the first seed's."""
    split = audited_split(system)
    examples = [
        Example(each, *marked(each["right"], each["wrong"]), _photo(plan, system, each["line"]))
        for each in system.results[0].get("most_changed", [])
    ]
    return Changes(system, split, _lost_words(system, split), examples)


def marked(right: str, wrong: str) -> tuple[Marked, Marked]:
    a, b = right.split(), wrong.split()
    sides: tuple[Marked, Marked] = [], []
    for kind, i, j, k, end in SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        sides[0].extend((word, kind != "equal") for word in a[i:j])
        sides[1].extend((word, kind != "equal") for word in b[k:end])
    return sides


def _lost_words(system: SeedGroup, split: str) -> list[tuple[str, int, int]]:
    lost, written = Counter[str](), Counter[str]()
    for folder in system.folders:
        right = [Counter(line.split()) for line in folder.translations(split)]
        for wrong in takewhile(bool, (folder.translations(split, f"wrong-{n}") for n in count(1))):
            for ours, theirs in zip(right, wrong, strict=True) if len(wrong) == len(right) else ():
                lost.update(ours - Counter(theirs.split()))
                written.update(ours)
    return [(word, times, written[word]) for word, times in lost.most_common(MOST_WORDS)]


def _photo(plan: Plan, system: SeedGroup, line: int) -> bytes | None:
    """A small copy stays in the space's folder, for a report that is made without the data."""
    config = system.cell.config
    if not isinstance(config, AuditConfig) and fusion_of(config).kind.own_image != "always":
        return None
    pair, split = system.settings["pair"], audited_split(system)
    name = digest([plan.text_digests(pair).get(split), line])
    kept = plan.store.space(plan.space.name) / "photos" / f"{name}.jpg"
    try:
        photo = plan.data.photo(pair, split, line)
        small = _shrunk(io.BytesIO(photo) if photo else kept)
    except (OSError, InputError, LookupError, Image.DecompressionBombError):
        return None
    if photo:
        with replacing(kept) as temporary:
            temporary.write_bytes(small)
    return small


def _shrunk(file: io.BytesIO | Path) -> bytes:
    upright, small = decode_photo(file), io.BytesIO()
    upright.thumbnail(THUMBNAIL)
    upright.save(small, "JPEG", quality=85)
    return small.getvalue()
