"""Work out how to tell a pretrained translator which languages it is to translate between.

`pretrained.py` calls `direction` with a *pair*, such as en-de. Each family of models has its own
way. mBART, M2M-100 and NLLB have a token for each language. T5 reads a prompt before the sentence.
A Marian model knows one pair, or else reads a token for the target. Each also has its own codes,
such as de, deu, de_DE and deu_Latn, which are matched here to a pair.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import langcodes
from langcodes.registry_parser import parse_registry

from mmt.errors import InputError

LANGUAGE_TOKEN = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")  # de_DE or deu_Latn
MARIAN_TARGET_TOKEN = re.compile(">>(.+)<<")
MOST_CODES_LISTED = 60  # in a message


class Direction(NamedTuple):
    """What tells a model its two languages."""

    prefix: str = ""  # goes before each source sentence
    codes: tuple[str, ...] = ()  # the tokeniser's own, for the source and the target


class StandardCode(NamedTuple):
    """A language code in a form that is the same for de, deu, ger, de_DE and deu_Latn."""

    language: str | None
    script: str | None


def direction(
    name: str, config: Any, tokenizer: Any, pair: str, typed_direction: Direction
) -> Direction:
    """Return what asks the model `name` for this pair, or refuse a pair that it does not know.

    `config` and `tokenizer` are transformers' own. `typed_direction` is what the user has set,
    and that always counts.
    """
    source, target = pair.split("-")
    if config.model_type in ("mbart", "m2m_100"):
        known = _language_tokens(tokenizer)
        languages = typed_direction.codes or (source, target)
        codes = tuple(_one_code(name, language, known) for language in languages)
        return typed_direction._replace(codes=codes)

    if typed_direction.codes:
        raise InputError(f"'{name}' has no language tokens, so language_codes cannot apply.")
    if typed_direction.prefix:
        return typed_direction
    if config.model_type == "marian":
        return Direction(_marian_prefix(name, tokenizer, source, target))
    return Direction(_t5_prefix(name, config, source, target))


def _language_tokens(tokenizer: Any) -> set[str]:
    """Return a tokeniser's language codes. NLLB's has no table of them, so its tokens are read."""
    if table := getattr(tokenizer, "lang_code_to_id", None):
        return set(table)
    return {token for token in tokenizer.get_vocab() if LANGUAGE_TOKEN.fullmatch(token)}


def _one_code(name: str, language: str, known: set[str]) -> str:
    """Return the model's code for a language. If it has none or several, refuse and list them."""
    matches = _matching(language, known)
    if len(matches) == 1:
        return matches[0]

    problem = "several codes for" if matches else "no code for"
    choices = matches or sorted(known)
    listed = ", ".join(choices[:MOST_CODES_LISTED]) or "none"
    if len(choices) > MOST_CODES_LISTED:
        listed += " and more"
    raise InputError(
        f"'{name}' has {problem} '{language}'. Give both languages as "
        f"language_codes=SOURCE-TARGET, from {listed}."
    )


def _t5_prefix(name: str, config: Any, source: str, target: str) -> str:
    """Return the prompt for a pair, which a T5 model's config lists among its tasks."""
    tasks = getattr(config, "task_specific_params", None) or {}
    task = tasks.get(f"translation_{source}_to_{target}", {})
    if task.get("prefix"):
        return task["prefix"]

    translations = [task_name for task_name in tasks if "_to_" in task_name]
    pairs = [known.removeprefix("translation_").replace("_to_", "-") for known in translations]
    raise InputError(
        f"'{name}' does not know {source}-{target}. It has prompts for "
        f"{', '.join(pairs) or 'no pair'}. To teach it another, give the words that ask for it as "
        "task_prefix."
    )


def _marian_prefix(name: str, tokenizer: Any, source: str, target: str) -> str:
    """Return the token that asks a Marian model for the target, or "" if it has only one target.

    A model for several languages names their group, and has a token for each target.
    """
    its_source = tokenizer.source_lang or source
    its_target = tokenizer.target_lang or target
    wrong_pair = InputError(
        f"'{name}' translates {its_source}-{its_target}, not {source}-{target}."
    )
    if not (_is_group(its_source) or _matching(source, its_source.split("+"))):
        raise wrong_pair

    tokens = map(MARIAN_TARGET_TOKEN.fullmatch, tokenizer.get_vocab())
    target_codes = {token[1] for token in tokens if token}
    if not target_codes:
        if not _matching(target, [its_target]):
            raise wrong_pair
        return ""

    matches = _matching(target, target_codes)
    if len(matches) == 1:
        return f">>{matches[0]}<< "
    choices = matches or sorted(target_codes)
    listed = " ".join(f">>{code}<<" for code in choices[:MOST_CODES_LISTED])
    raise InputError(
        f"'{name}' needs a token for its target, and has no single one for '{target}'. Give one as "
        f"task_prefix, from {listed}."
    )


def _matching(language: str, codes: Iterable[str]) -> list[str]:
    """List the codes that stand for a language, keeping only the closest matches.

    An exact match wins. Otherwise the codes of the same language count, and among those the ones in
    the same script. More than one result means that the user has to choose.
    """
    codes = sorted(codes)
    exact = [code for code in codes if code.lower() == language.lower()]
    if exact:
        return exact

    standard = _standard(language)
    same_language = [code for code in codes if _standard(code).language == standard.language]
    same_script = [code for code in same_language if _standard(code).script == standard.script]
    closest = same_script or same_language
    # Of cmn and cmn_Hans, a model has learned from the one that names its script.
    naming_a_script = [code for code in closest if "_" in code]
    return naming_a_script or closest


@cache
def _standard(code: str) -> StandardCode:
    """Standardise a code, with its language's usual script if it names none."""
    try:
        language = langcodes.Language.get(code).prefer_macrolanguage()
    except ValueError:  # It is no code of any standard, and so matches only itself.
        return StandardCode(code, None)
    return StandardCode(language.language, language.maximize().script)


def _is_group(code: str) -> bool:
    """Say whether a Marian model's code stands for many languages, as gem, mul and ROMANCE do.

    Such a model is taken to know any source language, since its code does not list them.
    """
    if code == "mul" or code.isupper():
        return True
    collections = (entry for entry in parse_registry() if entry.get("Scope") == "collection")
    return any(entry["Subtag"] == code for entry in collections)
