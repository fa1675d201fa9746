"""Deals with trials whose image features are not there, before anything is trained.

Models read features, which a vision network extracts from photos. If a data folder has neither,
only some trials can run. The experiment then cannot reach its *verdict* on whether the image helps,
and the user would pay for those trials in vain. `grid/cli.py` calls this before it trains.

A *plan* lists the *cells* of an experiment, each of which is one system with one seed.
"""

from grid.design import Cell
from grid.plan.plan import Plan
from mmt.errors import InputError
from mmt.support.console import confirm, is_interactive, say
from mmt.vision.flickr30k import fetch_with_photos, lacks_photos


def cells_without_images(plan: Plan) -> list[Cell]:
    """Return the cells that lack features which this command cannot extract.

    Either there is nothing to extract them from, or the extraction has been tried and has failed.
    """
    cells = []
    for cell in plan.cells:
        if cell.missing_features:
            feature_set, _ = plan.trials[cell].inputs.to_extract()
            has_been_tried = feature_set in plan.extracted
            if feature_set is None or has_been_tried:
                cells.append(cell)
    return cells


def offer_photos(plan: Plan) -> None:
    """On a terminal, offer to download Multi30k's photos if the plan waits for them."""
    if not (is_interactive() and lacks_photos(plan.data.root) and cells_without_images(plan)):
        return
    say(f"{_shortfall(plan)} Multi30k's photos can be downloaded now.")
    try:
        is_fetched = fetch_with_photos(lambda: confirm("Do you agree, and want to download them?"))
    except InputError as error:
        raise InputError(
            f"{error}\nNothing was started. --without-images runs the other trials."
        ) from None
    if is_fetched:
        plan.start_again()


def check_images(plan: Plan, must_stop: bool) -> None:
    """Warn if some trials lack their image features, so that a verdict is out of reach.

    With `must_stop`, raise InputError instead. The command sets that on a cluster, whose time costs
    money, unless the user has passed `--without-images`.
    """
    cells = cells_without_images(plan)
    if not cells:
        return
    if not must_stop:
        say(f"{_shortfall(plan)} Only the other trials will run.")
        return
    causes = dict.fromkeys(str(cell.missing_features) for cell in cells)
    choice = (
        "No trial was started, since a cluster's time costs money. To run the other trials "
        "all the same, pass --without-images."
    )
    raise InputError("\n".join([_shortfall(plan), *causes, choice]))


def _shortfall(plan: Plan) -> str:
    """Return the sentence that counts the trials which lack their images."""
    return (
        f"This run cannot reach every verdict: the images are missing for "
        f"{len(cells_without_images(plan)):,} of its {len(plan.cells):,} trials."
    )
