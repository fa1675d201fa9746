"""Decides the form of a corpus, and brings each of its files into that form or refuses it.

A text's form is its case and its tokenisation. Raw text is as people write it. The training text
decides the form, unless the manifest (`corpus.yaml`) does. A test set in another form would be
full of words that the model has never seen, and its score would mean nothing.
"""

from dataclasses import replace

from mmt.data.manifest import MANIFEST, Manifest
from mmt.data.text_forms import Changed, Form, has_lost_case, is_tokenized
from mmt.data.tokenizing import detokenize, looks_raw, looks_tokenized, runs_together, sampled
from mmt.errors import InputError

LEAST_LINES = 10  # to judge a file's case by. Fewer may all be in lower case by chance


def settled_manifest(
    manifest: Manifest, texts: dict[str, list[str]], is_trained_on: bool
) -> Manifest:
    """Fill in what `corpus.yaml` does not say about the form of this text, given by language.

    Raw text keeps its case, so that it is scored against the user's own references. Where `raw`
    asks for something else, a language that has no spaces between words is split into characters.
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
    """Say how the text is read, where `settled_manifest` has decided that."""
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
    """Return a file's lines as `Manifest.prepare` expects them, with the steps that this took.

    `training` is the training text in the same language, or None if these lines are that text.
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
