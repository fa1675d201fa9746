"""Names for a space's systems, made of whatever varies among them."""

from collections import Counter
from collections.abc import Container, Iterable
from itertools import count
from pathlib import Path

from mmt.audit_keys import AuditConfig
from mmt.config import Config
from mmt.plugins.lookup import PLUG_IN_KEYS, names_file
from mmt.trial.system_names import BARE, worded


class Names:
    def __init__(self, cells: list[tuple[dict[str, str], Config]]) -> None:
        """Each cell is the keys that the space sets, and its config."""
        flats = [config.flat() for _, config in cells]
        keys = dict.fromkeys([*BARE, *(key for given, _ in cells for key in given)])
        self.varying = [
            k for k in keys if k != "seed" and len({str(f[k]) for f in flats if k in f}) > 1
        ]
        plug_ins = {each.name for _, config in cells for each in config.plug_ins.values()}
        self._labels = file_labels(filter(names_file, plug_ins)) | {"none": "text-only"}
        audits = {c.audit.audit: c.audit.label for _, c in cells if isinstance(c, AuditConfig)}
        alike = Counter(audits.values())
        self._audits = file_labels(name for name, label in audits.items() if alike[label] > 1)

    def of(self, config: Config, without: Container[str] = ()) -> str:
        flat = config.flat()
        if isinstance(config, AuditConfig):
            return self._of_audit(config, without)
        flat |= {key: self._labels.get(flat[key], flat[key]) for key in PLUG_IN_KEYS if key in flat}
        shown = [key for key in self.varying if key in flat and key not in without] or ["fusion"]
        values = {key: f"{flat[key]:g}" if type(flat[key]) is float else flat[key] for key in shown}
        return " ".join(value if key in BARE else f"{key}={value}" for key, value in values.items())

    def _of_audit(self, config: AuditConfig, without: Container[str]) -> str:
        flat, options = config.flat(), config.audit
        shown = [k for k in self.varying if k in flat and k not in without]
        words = [worded(key, flat[key]) for key in shown if key not in ("audit", "served_model")]
        return " ".join([self._audits.get(options.audit, options.label), *words])


def file_labels(paths: Iterable[str]) -> dict[str, str]:
    """Each file's name, with as many of its folders as tell it from the others."""
    parts = {path: Path(path).parts for path in paths}

    def label(own: tuple[str, ...]) -> str:
        others = [each for each in parts.values() if each != own]
        depth = next(n for n in count(1) if all(each[-n:] != own[-n:] for each in others))
        return str(Path(*own[-depth:]))

    return {path: label(own) for path, own in parts.items()}
