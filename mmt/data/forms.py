"""Each file of a corpus, brought into the form of its training text or refused."""

from dataclasses import replace

from mmt.data.manifest import MANIFEST, Manifest
from mmt.data.text_forms import Changed, Form, has_lost_case
from mmt.data.tokenizing import detokenize, looks_raw, looks_tokenized, runs_together, sampled
from mmt.errors import InputError

LEAST_LINES = 10  # fewer may all be in lower case by chance


def in_corpus_form(
    lines: list[str], training: list[str] | None, language: str, manifest: Manifest, file: str
) -> Changed:
    """The lines as `Manifest.prepare` expects them. `training` is None for training text itself."""
    if language in manifest.characters:
        return lines, ()
    sample = sampled(lines)
    if runs_together(sample) and not manifest.cased:
        raise InputError(
            f"{file}: no spaces part the words. Write `characters: [{language}]` in {MANIFEST}."
        )
    keeps_case = manifest.cased or not manifest.raw
    if training and keeps_case and len(lines) >= LEAST_LINES and has_lost_case(lines, training):
        raise InputError(
            f"{file} is lower-cased, and the training text is not. Give it its capitals, or write "
            f"`raw: true` in {MANIFEST} to lower-case all the text."
        )
    if manifest.raw:
        if looks_tokenized(sample) and not looks_raw(sample):
            return [detokenize(line, language) for line in lines], ("detok",)
        return lines, ()
    if training:
        form = Form.of(training)
        if form.tokenized and not looks_raw(sample):  # its tokeniser need not have been ours
            form = replace(form, tokenized=None)
        return form.convert(lines, language)
    if manifest.raw is None and looks_raw(sample):
        raise InputError(
            f"{file} looks raw, with stops that touch their words. In {MANIFEST}, write "
            "`raw: true` to lower-case and tokenise the corpus, `raw: cased` to keep its case, or "
            "`raw: false` if its spaces already part the tokens."
        )
    return lines, ()
