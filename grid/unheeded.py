"""Whatever a space or `--set` asks for that none of its trials will do."""

from itertools import product

from grid.plan import Plan
from mmt.resolve import overruled, unused_keys


def warnings(plan: Plan) -> list[str]:
    named, used, swept, changing = (set[str]() for _ in range(4))
    tuned, lines = plan.space.tuned_settings(plan.overrides)[0], list[str]()
    for axes in plan.space.axes(plan.overrides):
        varied = tuned.keys() | {key for key, values in axes.items() if len(values) > 1}
        named, swept = named | axes.keys(), swept | varied
        for values in product(*(axes | {"seed": axes["seed"][:1]}).values()):
            given = dict(zip(axes, values, strict=True)) | tuned
            config = plan.resolve(given)
            heeded = given.keys() - unused_keys(given, config)
            used, changing = used | heeded, changing | (heeded & varied)
            lines += overruled(given, config)
    for key in sorted(swept - changing):
        lines.append(
            f"{key} is swept, but changes no cell: other keys overrule it or leave it out."
        )
    if unused := sorted(named - used - swept - {"seed"}):
        lines.append(f"These keys apply to no cell: {', '.join(unused)}.")
    matched = {name for name, comparison in plan.comparisons if plan.matches(comparison)}
    for name in plan.space.comparisons:
        if name not in matched:
            lines.append(f"The comparison '{name}' matches no pair of cells, so it is not made.")
    if idle := [name for name in plan.space.names if name not in _words_of_names(plan)]:
        lines.append(f"No system's name has {', '.join(map(repr, idle))}, which `names` lists.")
    return [f"Warning: {line}" for line in dict.fromkeys(lines)]


def _words_of_names(plan: Plan) -> set[str]:
    systems = {cell.system for cell in plan.cells}
    words = {word for system in systems for word in system.split()}
    return {*systems, *words, *(word.split("=")[0] for word in words), *plan.tuned}
