"""The settings that a space's `tune` section spans: every combination, or a sample of ranges."""

import math
import re
from itertools import product

from mmt.errors import InputError
from mmt.support.randomness import stream

RANGE = re.compile(r"(uniform|log|whole)\s*:(.+?)\.\.(.+)", re.IGNORECASE)
LIKE_A_RANGE = re.compile(r"(\w+\s*:)?[\d.e\s+-]*\d\s*\.\.[\d.e\s+-]+", re.IGNORECASE)


def is_range(values: list[str]) -> bool:
    return any(RANGE.fullmatch(value) or LIKE_A_RANGE.fullmatch(value) for value in values)


def tuned_settings(tune: dict[str, list[str]], samples: int, seed: int) -> list[dict[str, str]]:
    """With a range among the keys, a Latin hypercube: each key's samples cover it evenly."""
    if not any(map(is_range, tune.values())):
        return [dict(zip(tune, values, strict=True)) for values in product(*tune.values())]
    columns = {}
    for key, values in tune.items():
        random = stream(seed, "tuning", key)
        shares = (random.permutation(samples) + random.random(samples)) / samples
        columns[key] = [_value_at(share, key, values) for share in shares.tolist()]
    return [{key: values[n] for key, values in columns.items()} for n in range(samples)]


def _value_at(share: float, key: str, values: list[str]) -> str:
    if not is_range(values):
        return values[int(share * len(values))]
    kind, low, high = _read_range(key, values)
    if kind == "whole":
        return str(math.floor(low + share * (high + 1 - low)))
    value = low * (high / low) ** share if kind == "log" else low + share * (high - low)
    span = value if kind == "log" else high - low
    return f"{min(max(round(value, 2 - math.floor(math.log10(span))), low), high):.12g}"


def _read_range(key: str, values: list[str]) -> tuple[str, float, float]:
    match = RANGE.fullmatch(values[0]) if len(values) == 1 else None
    try:
        kind, low, high = (
            (match[1].lower(), float(match[2]), float(match[3])) if match else ("", 0, 0)
        )
    except ValueError:
        kind, low, high = "", 0, 0
    fits = {"uniform": True, "log": low > 0, "whole": low % 1 == high % 1 == 0}
    if not (fits.get(kind) and low < high and math.isfinite(high - low)):
        raise InputError(
            f"Cannot read the range {key}={','.join(values)}. Write one, from low to high, as "
            "uniform:0.1..0.4, log:1e-4..1e-2 (above 0) or whole:2..6."
        )
    return kind, low, high
