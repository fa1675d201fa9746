"""What models that are asked in words have in common: the prompt, and replies that are none."""

import re

from mmt.audit_keys import PLACEHOLDER
from mmt.auditing.subject import Subject
from mmt.data.languages import CODES
from mmt.errors import InputError

NAMES = {code: name.capitalize() for name, code in CODES.items()}
# An apology alone may be a translation, so only a refusal of the task itself counts.
REFUSAL = re.compile(
    r"((I'm|I am)? ?sorry|I apologi[sz]e|unfortunately)?[,.]? ?(but )?"
    r"I( cannot| can't| won't|('m| am) (unable|not able) to) "
    r"((help|assist)( you)? with|translate|provide|comply|fulfil)",
    re.IGNORECASE,
)


class Chatting(Subject):
    def prompt(self, source: str) -> str:
        def filled(match: re.Match[str]) -> str:
            if match[1] == "source":
                return source
            code = self.languages[match[1] == "target_language"]
            if code not in NAMES:
                raise InputError(f"Name the language '{code}' in the prompt, for {match[0]}.")
            return NAMES[code]

        return PLACEHOLDER.sub(filled, self.options.audit_prompt)


def translation_in(reply: str | None) -> str | None:
    text = (reply or "").strip()
    return text if text and not REFUSAL.match(text.replace("’", "'")) else None
