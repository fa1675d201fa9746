"""Between a corpus's tokens and the text that an audited system reads and writes."""

from mmt.auditing.system import AuditedSystem
from mmt.data.corpus import Split
from mmt.data.manifest import Manifest
from mmt.data.marks import without_marks
from mmt.data.masking import Mask
from mmt.data.text import composed
from mmt.data.text_forms import Changed, Form, detokenized_if_tokens
from mmt.data.tokenizing import detokenize, lower_case, tokenize_cased


def masked(system: AuditedSystem, sentence: str, mask: Mask) -> str:
    if system.tokenized or mask == Mask():
        return mask.apply(sentence)
    language = system.languages[0]
    return detokenize(mask.apply(tokenize_cased(sentence, language)), language)


def as_scored(
    system: AuditedSystem, replies: list[str], split: Split, manifest: Manifest
) -> Changed:
    """In the references' form. That alone decides what is done, so all conditions get the same."""
    language, references = system.languages[1], split.references
    lines, steps = without_marks([composed(" ".join(reply.split())) for reply in replies])
    if system.reads_corpus_text(split) and not references.raw:
        return lines, steps
    plain = detokenize if system.tokenized else detokenized_if_tokens
    lines = [plain(line, language) for line in lines]
    if references.raw:
        return lines, steps
    if manifest.raw or language in manifest.characters:
        step = "char" if language in manifest.characters else "lc.norm.tok"
        return [manifest.prepare(line, language) for line in lines], (*steps, step)
    form = Form.of(references)
    if form.lower_case:
        lines, steps = [lower_case(line, language) for line in lines], (*steps, "lc")
    if form.tokenized:
        lines, steps = [form.tokenize(line, language) for line in lines], (*steps, "norm.tok")
    return lines, steps
