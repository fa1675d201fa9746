"""How each family of pretrained translators is told which pair to translate."""

import re
from typing import Any, NamedTuple

from mmt.errors import InputError

NLLB = """ar:arb_Arab as:asm_Beng bn:ben_Beng cs:ces_Latn de:deu_Latn en:eng_Latn es:spa_Latn
    fr:fra_Latn ha:hau_Latn hi:hin_Deva it:ita_Latn ja:jpn_Jpan ko:kor_Hang ml:mal_Mlym nl:nld_Latn
    or:ory_Orya pl:pol_Latn pt:por_Latn ro:ron_Latn ru:rus_Cyrl tr:tur_Latn uk:ukr_Cyrl
    zh:zho_Hans"""
LONG_CODES = dict(each.split(":") for each in NLLB.split())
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
    wanted = language.lower(), LONG_CODES.get(language, language).lower()
    found = sorted(code for code in known if {code.lower(), code.partition("_")[0]} & {*wanted})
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

    def spellings(language: str) -> set[str]:
        return {language, LONG_CODES.get(language, language).partition("_")[0]}

    own = tokenizer.source_lang or source, tokenizer.target_lang or target
    tokens = [each for each in tokenizer.get_vocab() if re.fullmatch(">>.+<<", each)]
    chosen = [token for token in tokens if token[2:-2] in spellings(target)]
    is_group = [not any(code in spellings(each) for each in LONG_CODES) for code in own]
    knows_source = own[0] in spellings(source) or (is_group[0] and len(own[0]) > 2)
    if knows_source and (chosen or own[1] in spellings(target)):
        return f"{chosen[0]} " if chosen else ""
    hint = " Its token for the target, such as >>deu<<, can be given as task_prefix." * bool(tokens)
    raise InputError(f"'{name}' translates {'-'.join(own)}, not {source}-{target}.{hint}")
