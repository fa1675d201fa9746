"""Warnings of text that is in another form than `corpus.yaml` says."""

from mmt.data.manifest import MANIFEST, Manifest
from mmt.data.tokenizing import looks_raw, looks_tokenized, runs_together, sampled


def form_warnings(lines: list[str], language: str, manifest: Manifest) -> list[str]:
    sample = sampled(lines)
    if language in manifest.characters:
        return []
    if runs_together(sample):
        return [f"no spaces part the words. Write `characters: [{language}]` in {MANIFEST}."]
    if not manifest.raw and looks_raw(sample):
        return [
            f"the text looks raw, and is taken as tokenised. In {MANIFEST}, write `raw: true` to "
            "lower-case and tokenise it, or `raw: cased` to keep its case."
        ]
    if manifest.raw and looks_tokenized(sample):
        return [f"the text looks tokenised, and `raw` in {MANIFEST} tokenises it again."]
    return []
