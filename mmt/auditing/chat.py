"""What models that are asked in words have in common: the prompt."""

import re

from mmt.audit_keys import PLACEHOLDER
from mmt.auditing.subject import Subject
from mmt.data.languages import CODES
from mmt.errors import InputError

NAMES = {code: name.capitalize() for name, code in CODES.items()}


class Chatting(Subject):
    def prompt(self, source: str) -> str:
        def filled(match: re.Match[str]) -> str:
            if match[1] == "source":
                return source
            code = self.languages[match[1] == "target_language"]
            language, _, variant = code.partition("_")
            if language not in NAMES:
                raise InputError(f"Name the language '{code}' in the prompt, for {match[0]}.")
            return f"{NAMES[language]} ({variant.upper()})" if variant else NAMES[language]

        return PLACEHOLDER.sub(filled, self.options.audit_prompt)
