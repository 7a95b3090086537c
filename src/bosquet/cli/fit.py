"""`bosquet fit`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from bosquet.cli import options
from bosquet.cli.console import count, note, say
from bosquet.cli.kinds import DEFAULT_KIND, KINDS, make_model


def _column_option(purpose: str) -> Any:
    return typer.Option(metavar="COLUMN", help=purpose)


def fit(
    table: options.TableArgument,
    target: Annotated[list[str], _column_option("The column to predict.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the model.")],
    model: Annotated[str, typer.Option(metavar="KIND", help=", ".join(KINDS))] = DEFAULT_KIND,
    outcome: Annotated[
        Literal["continuous", "integer", "categorical"] | None,
        typer.Option(help="What the target is, if its values mislead."),
    ] = None,
    categorical: Annotated[
        list[str] | None, _column_option("Read as labels, just as written. Repeatable.")
    ] = None,
    ignore: Annotated[list[str] | None, _column_option("Leave out. Repeatable.")] = None,
    weight: Annotated[str | None, _column_option("How much each row counts.")] = None,
    decimal: options.DecimalOption = None,
    dates: options.DatesOption = None,
    missing: options.MissingOption = None,
    seed: options.SeedOption = 0,
) -> None:
    """Fit a model to a table, score it on held-out rows, and save it."""
    if model not in KINDS:
        raise typer.BadParameter(f"choose from {', '.join(KINDS)}.", param_hint="--model")
    if len(target) > 1:
        raise typer.BadParameter("a model predicts one column.", param_hint="--target")
    options.protect_inputs(out, table)

    from bosquet.cli.scoring import hold_out, show_scores
    from bosquet.cli.training import Roles, read_rows, show_columns
    from bosquet.data.files import replacing

    with replacing(out) as draft:  # First, so that a bad path fails before the work is done.
        roles = Roles(target[0], outcome, weight, categorical or (), ignore or ())
        rows = read_rows(table, roles, options.Spelling(decimal, dates, missing))
        say(f"{count(len(rows.y), 'row')} to predict {rows.y.name} from", "bold")
        show_columns(rows)
        estimator = make_model(model, rows.is_label, seed, outcome)
        if split := hold_out(rows, seed):
            train, test = split
            show_scores(estimator.fit(train.X, train.y, sample_weight=train.weights), train, test)
            del split, train, test
        else:
            note("There are too few rows to hold some out, so the model is not scored.")
        estimator = make_model(model, rows.is_label, seed, outcome)
        estimator.fit(rows.X, rows.y, sample_weight=rows.weights).save(draft)
    _summarise(estimator)
    say(f"Saved {out}: a {type(estimator).__name__} fitted on all {count(len(rows.y), 'row')}.")


def _summarise(model: Any) -> None:
    if hasattr(model, "classes_"):
        kind = f"categorical, {count(len(model.classes_), 'level')}"
    else:
        kind = type(model.outcome_).__name__.lower() if hasattr(model, "outcome_") else "a number"
    say(f"Target: {model.outcome_name_}, read as {kind}.")
    shares = zip(model.schema_.names, model.feature_importances_, strict=True)
    ranked = sorted(shares, key=lambda pair: -pair[1])[:5]
    if leading := [f"{name} {share:.0%}" for name, share in ranked if share >= 0.005]:
        say(f"Most useful: {', '.join(leading)}.")
