"""Take the translation out of a reply, or out of a line of a file.

Only what is certain is removed: reasoning in its tags, the JSON around a field of a known name, and
what the user's own pattern leaves out. The reference is never looked at. Whatever else a line
carries is left for `extras.py` to find.

A *reply* is what an audited chat model answers. A *side* is either the outputs or the references.
`output_files.py` uses this module for files, and `mmt/auditing/replies.py` for replies.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from mmt.data.text import is_text

REASONING = r"think|thinking|thought|reasoning|analysis"
REASONING_START = re.compile(rf"[<\[◁]({REASONING})[>\]▷]", re.IGNORECASE)
REASONING_END = re.compile(
    rf"[<\[◁]/({REASONING})[>\]▷]|<\|channel\|>final<\|message\|>|assistantfinal", re.IGNORECASE
)
CODE_BLOCK = re.compile(r"```\w*\n((?:(?!```).)*)```", re.DOTALL)

# A file may hold its references too, so `output` and `translation` could be either side there.
OUTPUT_FIELDS = ("predict", "prediction", "hypothesis", "mt", "generated_text", "translation_text")
REPLY_FIELDS = (*OUTPUT_FIELDS, "translation")
REFERENCE_FIELDS = ("label", "reference", "ref")


def after_reasoning(text: str) -> str:
    """Return what follows the last tag that ends a model's reasoning, or else the whole text."""
    return REASONING_END.split(text)[-1].strip()


class Extraction:
    """How translations are taken out of one side's lines."""

    def __init__(self, named: str, usual_fields: Sequence[str]) -> None:
        """Take `named`, the user's choice: empty, a field of JSON, or a pattern with one group.

        `usual_fields` are the fields of JSON that are read without being named.
        """
        self.pattern = pattern_in(named)
        self._own_field = "" if self.pattern else named
        self._usual_fields = usual_fields

    def translation_in(self, text: str) -> str:
        """Return the translation in a reply or a line.

        Reasoning and the fence of a code block are removed, then a field of JSON is read, and then
        the user's pattern is applied. A step that finds nothing leaves the text as it is.
        """
        if _json_object(text) is None:  # in JSON, any reasoning lies inside a field
            text = after_reasoning(text)
            if block := CODE_BLOCK.fullmatch(text):
                text = block[1]
        if field := self.field_of(text):
            text = after_reasoning(_text_at(json.loads(text), field) or "")
        if self.pattern and (match := self.pattern.search(text)):
            text = match[1] or ""
        return text.strip()

    def field_of(self, text: str) -> str | None:
        """Return the name of the field of JSON that holds this text's translation.

        That is the user's field, or else the only usual field that the text has. Return None if the
        text is no JSON object, or has none or several of the usual fields.
        """
        record = _json_object(text)
        if record is None:
            return None
        if self._own_field and _text_at(record, self._own_field) is not None:
            return self._own_field
        usual = [name for name in self._usual_fields if _text_at(record, name) is not None]
        return usual[0] if len(usual) == 1 else None  # Among several, we do not guess.


def pattern_in(named: str) -> re.Pattern[str] | None:
    """Compile the user's choice if it is a pattern, or return None if it is a field's name or "".

    A pattern that is invalid, or does not have exactly one group, raises `ValueError`.
    """
    is_field_name = re.fullmatch(r"[\w .-]*", named)
    if is_field_name:
        return None
    try:
        pattern = re.compile(named)
    except re.error as error:
        raise ValueError(f"it is neither a field's name nor a pattern ({error})") from None
    if pattern.groups != 1:
        raise ValueError("a pattern needs one group around the translation, as in 'German: (.*)'")
    return pattern


def _json_object(text: str) -> dict[str, Any] | None:
    """Parse a text that is one whole JSON object. Return None for any other."""
    if not text.lstrip().startswith("{"):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _text_at(record: dict[str, Any], field: str) -> str | None:
    """Return a field's text, where `a.b` names a field inside another.

    JSON's null gives "". A field that is missing, or that holds no text, gives None.
    """
    path = [field] if field in record else field.split(".")
    value: Any = record
    for name in path:
        if not isinstance(value, dict) or name not in value:
            return None
        value = value[name]
    if value is None:
        return ""
    return value if is_text(value) else None
