"""The settings that a space's `tune` section spans: every combination, or a sample of ranges.

Each tuned key has a list of values, or one range such as `uniform:0.1..0.4`, `log:1e-4..1e-2` or
`whole:2..6`. Values stay text, as if a user had typed them.

A *space* is an experiment's YAML file, and a *key* is one option in it, such as `dropout`. A
*setting* here gives one value to each tuned key. `grid/space.py` asks for the settings to try.
"""

import math
import re
from itertools import product
from typing import NamedTuple

from mmt.errors import InputError
from mmt.support.randomness import stream

RANGE = re.compile(r"(?P<kind>uniform|log|whole)\s*:(?P<low>.+?)\.\.(?P<high>.+)", re.IGNORECASE)
# A mistyped range must be refused as one, and not be taken for a plain value.
LIKE_A_RANGE = re.compile(r"(\w+\s*:)?[\d.e\s+-]*\d\s*\.\.[\d.e\s+-]+", re.IGNORECASE)
SIGNIFICANT_DIGITS = 3  # of a drawn value, so that it can be read in a name and typed again


class Range(NamedTuple):
    """The values from `low` to `high`, with how they are spread."""

    kind: str  # uniform, log or whole
    low: float
    high: float

    @property
    def is_valid(self) -> bool:
        """Whether the range rises and is finite, and its ends are positive or whole if need be."""
        if not (self.low < self.high and math.isfinite(self.high - self.low)):
            return False
        if self.kind == "log":
            return self.low > 0
        if self.kind == "whole":
            return self.low.is_integer() and self.high.is_integer()
        return True

    def value_at(self, share: float) -> str:
        """Return, as text, the value that lies `share` (0 up to 1) of the way through the range.

        It is rounded to a few digits, so that a user can read it in a name and type it again.
        """
        if self.kind == "whole":
            return str(math.floor(self.low + share * (self.high + 1 - self.low)))
        if self.kind == "log":
            value = self.low * (self.high / self.low) ** share
            magnitude = value
        else:
            value = self.low + share * (self.high - self.low)
            magnitude = self.high - self.low
        decimals = SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(magnitude))
        rounded = round(value, decimals)
        within_ends = min(max(rounded, self.low), self.high)
        return f"{within_ends:.12g}"


def is_range(values: list[str]) -> bool:
    """Return whether a key's values are meant as a range, even if it is written wrongly."""
    return any(RANGE.fullmatch(value) or LIKE_A_RANGE.fullmatch(value) for value in values)


def tuned_settings(tune: dict[str, list[str]], samples: int, seed: int) -> list[dict[str, str]]:
    """Return the settings to try: every combination, or `samples` of them if any key is a range.

    The samples are a Latin hypercube. Each key's span is cut into as many equal parts as there are
    samples, and each part is used once, so the samples cover every key evenly.
    """
    if not any(is_range(values) for values in tune.values()):
        return [dict(zip(tune, values, strict=True)) for values in product(*tune.values())]

    settings: list[dict[str, str]] = [{} for _ in range(samples)]
    for key, values in tune.items():
        random = stream(seed, "tuning", key)
        parts = random.permutation(samples)
        shares = (parts + random.random(samples)) / samples
        for setting, share in zip(settings, shares.tolist(), strict=True):
            if is_range(values):
                setting[key] = _read_range(key, values).value_at(share)
            else:
                setting[key] = values[int(share * len(values))]
    return settings


def _read_range(key: str, values: list[str]) -> Range:
    """Read a key's values as one range, and refuse anything else."""
    refusal = InputError(
        f"Cannot read the range {key}={','.join(values)}. Write one, from low to high, as "
        "uniform:0.1..0.4, log:1e-4..1e-2 (above 0) or whole:2..6."
    )
    match = RANGE.fullmatch(values[0])
    if len(values) != 1 or not match:
        raise refusal
    try:
        span = Range(match["kind"].lower(), float(match["low"]), float(match["high"]))
    except ValueError:
        raise refusal from None
    if not span.is_valid:
        raise refusal
    return span
