import typer

from mmt.commands import shared


def check(data: shared.Data = None, settings: shared.Settings = None) -> None:
    """Show what a data folder holds, and everything that is wrong with it."""
    given = shared.parse_settings(settings)

    from mmt import checking
    from mmt.folder import DataFolder

    checked = checking.check(DataFolder(shared.data_root(data)), given)
    warnings = [f"Warning: {line}" for line in checked.warnings]
    faults = [f"Fault: {line}" for line in checked.faults] or ["No faults."]
    print("\n".join(checked.found + warnings + faults))
    if checked.faults:
        raise typer.Exit(2)
