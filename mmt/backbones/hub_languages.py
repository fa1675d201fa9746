"""How each family of pretrained translators is told which pair to translate."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import langcodes
from langcodes.registry_parser import parse_registry

from mmt.errors import InputError

LANGUAGE_TOKEN = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")


class Direction(NamedTuple):
    prefix: str = ""  # of each source sentence
    codes: tuple[str, ...] = ()  # the tokeniser's own for the two languages


def direction(name: str, config: Any, tokenizer: Any, pair: str, given: Direction) -> Direction:
    """`given` is what the user has set, which always counts."""
    source, target = pair.split("-")
    if config.model_type in ("mbart", "m2m_100"):
        codes = getattr(tokenizer, "lang_code_to_id", None)
        known = set(codes or filter(LANGUAGE_TOKEN.fullmatch, tokenizer.get_vocab()))
        wanted = given.codes or (source, target)
        return given._replace(codes=tuple(_code(name, each, known) for each in wanted))
    if given.codes:
        raise InputError(f"'{name}' has no language tokens, so language_codes cannot apply.")
    if config.model_type == "marian":
        return given if given.prefix else Direction(_marian_prefix(name, tokenizer, source, target))
    tasks = getattr(config, "task_specific_params", None) or {}
    if prefix := given.prefix or tasks.get(f"translation_{source}_to_{target}", {}).get("prefix"):
        return Direction(prefix)
    pairs = [
        each.removeprefix("translation_").replace("_to_", "-") for each in tasks if "_to_" in each
    ]
    raise InputError(
        f"'{name}' does not know {pair}. It has prompts for {', '.join(pairs) or 'no pair'}. To "
        "teach it another, give the words that ask for it as task_prefix."
    )


def _code(name: str, language: str, known: set[str]) -> str:
    found = _matching(language, known)
    if len(found) == 1:
        return found[0]
    listed = found or sorted(known)
    raise InputError(
        f"'{name}' has {'several codes for' if found else 'no code for'} '{language}'. Give both "
        f"languages as language_codes=SOURCE-TARGET, from {', '.join(listed[:60]) or 'none'}"
        f"{' and more' * (len(listed) > 60)}."
    )


def _marian_prefix(name: str, tokenizer: Any, source: str, target: str) -> str:
    """A model for a group of languages names the group, and has a token for each target."""
    own = tokenizer.source_lang or source, tokenizer.target_lang or target
    codes = {token[2:-2] for token in tokenizer.get_vocab() if re.fullmatch(">>.+<<", token)}
    knows_source = _is_group(own[0]) or _matching(source, own[0].split("+"))
    if knows_source and len(chosen := _matching(target, codes)) == 1:
        return f">>{chosen[0]}<< "
    if knows_source and not codes and _matching(target, [own[1]]):
        return ""
    if knows_source and codes:
        listed = " ".join(f">>{code}<<" for code in (chosen or sorted(codes))[:60])
        raise InputError(
            f"'{name}' needs a token for its target, and has no single one for '{target}'. Give "
            f"one as task_prefix, from {listed}."
        )
    raise InputError(f"'{name}' translates {'-'.join(own)}, not {source}-{target}.")


def _matching(language: str, codes: Iterable[str]) -> list[str]:
    """The codes that stand for a language: as it is written, or else in its usual script."""
    codes, wanted = sorted(codes), _standard(language)
    if exact := [code for code in codes if code.lower() == language.lower()]:
        return exact
    found = [code for code in codes if _standard(code)[0] == wanted[0]]
    found = [code for code in found if _standard(code) == wanted] or found
    # Of cmn and cmn_Hans, a model has learned from the one that names its script.
    return [code for code in found if "_" in code] or found


@cache
def _standard(code: str) -> tuple[str | None, str | None]:
    """The language and script, the same for de, deu, ger, de_DE and deu_Latn."""
    try:
        language = langcodes.Language.get(code).prefer_macrolanguage()
    except ValueError:
        return code, None
    return language.language, language.maximize().script


def _is_group(code: str) -> bool:
    """Such as gem, mul or ROMANCE."""
    entries = (entry for entry in parse_registry() if entry.get("Scope") == "collection")
    return code == "mul" or code.isupper() or any(entry["Subtag"] == code for entry in entries)
