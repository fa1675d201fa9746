import typer

from mmt.cli import options


def check(data: options.Data = None, settings: options.Settings = None) -> None:
    """Show what a data folder holds, and everything that is wrong with it."""
    given = options.parse_settings(settings)

    from mmt.trial.check import check as check_folder
    from mmt.trial.data_folder import DataFolder

    checked = check_folder(DataFolder(options.data_root(data)), given)
    warnings = [f"Warning: {line}" for line in checked.warnings]
    faults = [f"Fault: {line}" for line in checked.faults] or ["No faults."]
    print("\n".join(checked.files + checked.found + warnings + faults))
    if checked.faults:
        raise typer.Exit(2)
