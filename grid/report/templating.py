"""Setting up Jinja for `template.html`, the report's page. `Report` in `page.py` renders it.

All text is escaped, since names and sentences come from users. Each plain string that the template
prints also passes through the page's `Audience`, which cuts this machine's paths out of a copy that
goes to an MLflow server. So no part of the template has to remember to hide a path.
"""

import base64
import re
from pathlib import Path

import jinja2
from markupsafe import Markup

from grid.report import answers
from grid.report.audience import Audience
from grid.report.tables import has_seeds
from mmt.support.console import counted
from mmt.support.table import Number, shown

MEDIA_TYPES = {".svg": "image/svg+xml", ".pdf": "application/pdf"}  # all else is plain text
BETWEEN_BACKTICKS = re.compile("`([^`]+)`")


def page_template(audience: Audience) -> jinja2.Template:
    """Return the page's template, with its filters, for one audience.

    The audience does not see values that are already HTML (`Markup`). So the filter `with_code`,
    which makes HTML, gives its text to the audience first.
    """

    def for_audience(value: object) -> object:
        """Return a value that is about to be printed, without paths that the reader may not see."""
        is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
        return audience.text(str(value)) if is_plain_text else value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=for_audience,
    )
    environment.filters |= {
        "counted": counted,
        "data_address": _data_address,
        "readable": audience.warnings,
        "shown": shown,
        "with_code": lambda text: _with_code(audience.text(text)),
    }
    environment.tests["figure"] = lambda cell: isinstance(cell, Number)
    environment.tests["seeded"] = has_seeds
    environment.globals["RIVALS"] = answers.RIVALS
    environment.globals["REGULARIZATION_QUESTION"] = answers.QUESTION
    # The changed sentences are most of a page's size, so their JSON is written tightly.
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment.get_template("template.html")


def _data_address(content: str | bytes, name: str) -> Markup:
    """Return a `data:` URL with a file's whole content, so that the page needs no other file."""
    media_type = MEDIA_TYPES.get(Path(name).suffix, "text/plain")
    raw = content.encode() if isinstance(content, str) else content
    return Markup(f"data:{media_type};base64,{base64.b64encode(raw).decode()}")


def _with_code(text: str) -> Markup:
    """Escape a message, and show what stands between its backticks as code."""
    parts = []
    for index, part in enumerate(BETWEEN_BACKTICKS.split(text)):
        is_code = index % 2 == 1  # `split` puts each match between the texts around it
        parts.append(Markup("<code>{}</code>").format(part) if is_code else part)
    return Markup().join(parts)
