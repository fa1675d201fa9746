"""Whatever a space or `--set` asks for that none of its trials will do."""

from itertools import product

from grid.plan import Plan
from mmt.resolve import overruled, unused_keys


def warnings(plan: Plan) -> list[str]:
    named, used, swept, lines = set[str](), set[str](), set[str](), list[str]()
    first = plan.space.tuned_settings(plan.overrides)[0]
    swept |= first.keys()
    for axes in plan.space.axes(plan.overrides):
        axes = axes | {key: [value] for key, value in first.items()}
        named |= axes.keys()
        swept |= {key for key, values in axes.items() if len(values) > 1}
        axes["seed"] = axes["seed"][:1]
        for values in product(*axes.values()):
            given = dict(zip(axes, values, strict=True))
            config = plan.resolve(given)
            used |= given.keys() - unused_keys(given, config)
            lines += overruled(given, config)
    for key in sorted(swept - used):
        lines.append(
            f"{key} is swept, but changes no cell: other keys overrule it or leave it out."
        )
    if unused := sorted(named - used - swept):
        lines.append(f"These keys apply to no cell: {', '.join(unused)}.")
    matched = {name for name, comparison in plan.comparisons if plan.matches(comparison)}
    for name in plan.space.comparisons:
        if name not in matched:
            lines.append(f"The comparison '{name}' matches no pair of cells, so it is not made.")
    return [f"Warning: {line}" for line in dict.fromkeys(lines)]
