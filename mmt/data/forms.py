"""Each file of a corpus, brought into the form of its training text or refused."""

from dataclasses import replace

from mmt.data.manifest import MANIFEST, Manifest
from mmt.data.text_forms import Changed, Form, has_lost_case, is_tokenized
from mmt.data.tokenizing import detokenize, looks_raw, looks_tokenized, runs_together, sampled
from mmt.errors import InputError

LEAST_LINES = 10  # fewer may all be in lower case by chance


def settled_manifest(
    manifest: Manifest, texts: dict[str, list[str]], is_trained_on: bool
) -> Manifest:
    """Fill in what `corpus.yaml` does not say about the form of this text, given by language.

    Raw text keeps its case, so that it is scored against the user's own references. Where `raw`
    asks for something else, a language that has no spaces between words is split into characters.
    """
    samples = {
        language: sampled(lines)
        for language, lines in texts.items()
        if language not in manifest.characters
    }
    unspaced = [language for language, sample in samples.items() if runs_together(sample)]
    if manifest.raw is None:
        is_raw = bool(unspaced) or any(map(looks_raw, samples.values()))
        if not is_trained_on:  # a test set alone is published raw, unless it shows otherwise
            source = next(iter(texts.values()))
            is_raw = is_raw or not is_tokenized(source)
        return manifest.model_copy(update={"raw": "cased"}) if is_raw else manifest
    if manifest.cased:
        return manifest
    return manifest.model_copy(update={"characters": [*manifest.characters, *unspaced]})


def describe_form(manifest: Manifest) -> str:
    """Say how the text is read, where `settled_manifest` has decided that."""
    if manifest.cased:
        return (
            "read as raw text that keeps its case, as with `raw: cased`. To lower-case it as "
            f"Multi30k is, write `raw: true` in {MANIFEST}."
        )
    languages = " and ".join(manifest.characters)
    return f"the {languages} text is split into characters, since no spaces part its words."


def in_corpus_form(
    lines: list[str], training: list[str] | None, language: str, manifest: Manifest, file: str
) -> Changed:
    """The lines as `Manifest.prepare` expects them. `training` is None for training text itself."""
    if language in manifest.characters:
        return lines, ()
    sample = sampled(lines)
    if runs_together(sample) and not manifest.cased:
        raise InputError(
            f"{file} has no spaces between its words, and the training text has. Part its words "
            f"in the same way, or write `characters: [{language}]` in {MANIFEST}."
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
    return lines, ()
