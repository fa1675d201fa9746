"""Decides the form of a corpus, and brings each of its files into that form or refuses it.

A text's form is its case and its tokenisation. Raw text is as people write it. The training text
decides the form, unless the manifest (`corpus.yaml`) does. A test set in another form would be
full of words that the model has never seen, and its score would mean nothing.

`corpus.Corpus` calls these functions as it reads each split. In the manifest, `raw: true` has the
text lower-cased and tokenised, `raw: cased` has it only tokenised, and `characters` lists the
languages to split into characters.
"""

from dataclasses import replace

from mmt.data.manifest import MANIFEST, Manifest
from mmt.data.text_forms import Changed, Form, has_lost_case, is_tokenized
from mmt.data.tokenizing import detokenize, looks_raw, looks_tokenized, runs_together, sampled
from mmt.errors import InputError

# A file's case is judged only from this many lines on. Fewer may all be in lower case by chance.
LEAST_LINES = 10


def settled_manifest(
    manifest: Manifest, texts: dict[str, list[str]], is_trained_on: bool
) -> Manifest:
    """Return the manifest with whatever it leaves unsaid about the form filled in from the text.

    `texts` has the lines of each language, the source first. If `raw` is unset and the text looks
    raw, it becomes `raw: cased`, so that scores are on the user's own references. If the user has
    set `raw` to true or false, any language without spaces between its words is added to
    `characters`. `is_trained_on` is False for a corpus that has only test sets.
    """
    if manifest.cased:
        return manifest

    samples = {}
    for language, lines in texts.items():
        if language not in manifest.characters:
            samples[language] = sampled(lines)
    unspaced = [language for language, sample in samples.items() if runs_together(sample)]
    if manifest.raw is not None:
        return manifest.model_copy(update={"characters": [*manifest.characters, *unspaced]})

    is_raw = bool(unspaced) or any(looks_raw(sample) for sample in samples.values())
    if not is_raw and not is_trained_on:
        # A test set on its own is published raw, unless it shows otherwise.
        source = next(iter(texts.values()))
        is_raw = not is_tokenized(source)
    if is_raw:
        return manifest.model_copy(update={"raw": "cased"})
    return manifest


def describe_form(manifest: Manifest) -> str:
    """Return the warning that tells the user what `settled_manifest` has decided about the text."""
    if manifest.cased:
        return (
            "read as raw text that keeps its case, as with `raw: cased`. To lower-case it as "
            f"Multi30k is, write `raw: true` in {MANIFEST}."
        )
    languages = " and ".join(manifest.characters)
    return (
        f"the {languages} text is split into characters, since it has no spaces between its words."
    )


def in_corpus_form(
    lines: list[str], training: list[str] | None, language: str, manifest: Manifest, file: str
) -> Changed:
    """Convert a file's lines into the form of the corpus. Return them with the steps' names.

    In a raw corpus, a file that is already tokenised is detokenised. In any other corpus, the lines
    take the case, tokenisation and escapes of the training text. A file is refused if it has lost
    its capitals or lacks spaces between its words, since neither can be put back.

    `training` is the training text in the same language. It is None if these lines are that text,
    or if the corpus has none. `file` names the file in messages.
    """
    if language in manifest.characters:
        return lines, ()
    sample = sampled(lines)
    if runs_together(sample) and not manifest.cased:
        raise InputError(
            f"{file} has no spaces between its words, but the training text has them. Separate "
            f"its words in the same way, or write `characters: [{language}]` in {MANIFEST}."
        )
    keeps_case = manifest.cased or not manifest.raw
    if training and keeps_case:
        _check_case(lines, training, file)

    if manifest.raw:
        # The whole corpus is tokenised later, so a file that is tokenised already must be undone.
        if looks_tokenized(sample) and not looks_raw(sample):
            return [detokenize(line, language) for line in lines], ("detok",)
        return lines, ()

    if not training:
        return lines, ()
    form = Form.of(training)
    if form.tokenized and not looks_raw(sample):
        # The corpus's tokeniser need not have been ours, so ours is kept for plainly raw text.
        form = replace(form, tokenized=None)
    return form.convert(lines, language)


def _check_case(lines: list[str], training: list[str], file: str) -> None:
    """Refuse a lower-cased file beside cased training text, since capitals cannot be put back."""
    if len(lines) >= LEAST_LINES and has_lost_case(lines, training):
        raise InputError(
            f"{file} is lower-cased, and the training text is not. Give it its capitals, or write "
            f"`raw: true` in {MANIFEST} to lower-case all the text."
        )
