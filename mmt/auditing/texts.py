"""Between a corpus's tokens and the text that an audited system reads and writes."""

from mmt.auditing.system import AuditedSystem
from mmt.data.corpus import Split
from mmt.data.masking import Mask
from mmt.data.text_forms import Changed, as_plain_words, detokenized_if_tokens, in_references_form
from mmt.data.tokenizing import detokenize, tokenize_cased


def masked(system: AuditedSystem, sentence: str, mask: Mask) -> str:
    if system.tokenized or mask == Mask():
        return mask.apply(sentence)
    language = system.languages[0]
    return detokenize(mask.apply(tokenize_cased(sentence, language)), language)


def as_scored(system: AuditedSystem, replies: list[str], split: Split) -> Changed:
    """Turn replies into plain text, and bring that into the references' form."""
    language, references = system.languages[1], split.references
    lines, steps = as_plain_words(replies)
    if system.options.audit_extract:
        steps = ("extract", *steps)
    if system.reads_corpus_text(split) and not references.raw:
        return lines, steps
    if system.tokenized:
        lines = [detokenize(line, language) for line in lines]
    elif not references.raw:  # a chat model may write tokens in only some of its replies
        lines = [detokenized_if_tokens(line, language) for line in lines]
    lines, further_steps = in_references_form(lines, references, language)
    return lines, steps + further_steps
