"""Between a corpus's tokens and the text that an audited system reads and writes."""

from pathlib import Path

from mmt.auditing.subject import Subject
from mmt.data.corpus import Split
from mmt.data.manifest import Manifest
from mmt.data.masking import Mask
from mmt.data.text import composed, read_lines
from mmt.data.tokenizing import detokenize, normalize, tokenize_cased, unescaped
from mmt.scoring import forms

RAW_FOLDER = Path("data/task1/raw")  # Multi30k's


def raw_text(root: Path, split: Split, languages: list[str]) -> list[list[str]]:
    """The sources and the references as people wrote them, as far as that is known."""
    sides = zip((split.source, split.target or []), languages, strict=True)
    source, target = (
        _raw_file(root / RAW_FOLDER / f"{split.name}.{language}", lines)
        or [detokenize(line, language) for line in lines]
        for lines, language in sides
    )
    return [source, split.originals[0] if split.originals else target]


def _raw_file(path: Path, tokenized: list[str]) -> list[str] | None:
    """Only if it has these very sentences, since the tokenised files may have been edited."""

    def letters(line: str) -> str:
        return "".join(filter(str.isalnum, line.lower()))

    found = next((p for p in (path, path.with_name(f"{path.name}.gz")) if p.is_file()), None)
    raw = list(map(composed, read_lines(found))) if found else []
    if len(raw) != len(tokenized):
        return None
    is_same = all(letters(a) == letters(unescaped(b)) for a, b in zip(raw, tokenized, strict=True))
    return raw if is_same else None


def masked(subject: Subject, sentence: str, mask: Mask) -> str:
    if subject.tokenized or mask == Mask():
        return mask.apply(sentence)
    language = subject.languages[0]
    return detokenize(mask.apply(tokenize_cased(sentence, language)), language)


def as_scored(subject: Subject, replies: list[str], split: Split, manifest: Manifest) -> list[str]:
    """In the references' form. That alone decides what is done, so all conditions get the same."""
    language, references = subject.languages[1], split.references
    lines = [composed(" ".join(each.split())) for each in replies]
    if subject.reads_corpus_text(split) and not references.raw:
        return lines
    lines = [detokenize(each, language) for each in lines] if subject.tokenized else lines
    if references.raw:
        return lines
    if manifest.raw or language in manifest.characters:
        return [manifest.prepare(each, language) for each in lines]
    lines = forms.in_case_of(references, lines, language)[0]
    if not forms.is_tokenized(references):
        return lines
    lines = [tokenize_cased(normalize(each, language), language) for each in lines]
    is_unescaped = any("'" in each or '"' in each for each in references)
    return list(map(unescaped, lines)) if is_unescaped else lines
