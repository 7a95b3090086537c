"""`bosquet fit`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

import bosquet
from bosquet.cli import options
from bosquet.cli.console import count, note, say
from bosquet.cli.kinds import DEFAULT_KIND, KINDS, make_model

_OUTCOMES = ("continuous", "integer", "categorical", "auto")
_JOINT_KINDS = ("partition-forest", "partition-tree")
_MODEL_HELP = f"{', '.join(KINDS)}. The default for one target is {DEFAULT_KIND}."


def fit(
    table: options.TableArgument,
    target: Annotated[list[str], options.column("What to predict. Repeat for a joint model.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the model.")],
    model: Annotated[str | None, typer.Option(metavar="KIND", help=_MODEL_HELP)] = None,
    outcome: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help=f"What the target is, if its values mislead: {', '.join(_OUTCOMES)}. "
            "Give one for all targets, or one for each.",
        ),
    ] = None,
    time: Annotated[
        str | None, options.column("Sort by this, and validate on the latest fifth.")
    ] = None,
    categorical: options.CategoricalOption = None,
    ignore: options.IgnoreOption = None,
    weight: options.WeightOption = None,
    report: options.ReportOption = None,
    decimal: options.DecimalOption = None,
    dates: options.DatesOption = None,
    missing: options.MissingOption = None,
    seed: options.SeedOption = 0,
) -> None:
    """Fit a model to a table, score it on held-out rows, and save it."""
    model = model or (DEFAULT_KIND if len(target) == 1 else _JOINT_KINDS[0])
    if model not in KINDS:
        raise typer.BadParameter(f"choose from {', '.join(KINDS)}.", param_hint="--model")
    if not set(outcome or ()) <= set(_OUTCOMES):
        raise typer.BadParameter(f"choose from {', '.join(_OUTCOMES)}.", param_hint="--outcome")
    if len(target) > 1 and model not in _JOINT_KINDS:
        message = f"several targets need {' or '.join(_JOINT_KINDS)}."
        raise typer.BadParameter(message, param_hint="--model")
    options.protect_inputs(out, table)

    from bosquet.cli.periods import Timeline
    from bosquet.cli.scoring import FEWEST_ROWS, hold_out, show_scores
    from bosquet.cli.training import Roles, read_rows, show_columns
    from bosquet.data.files import replacing

    # First, so that a bad path fails before the work is done.
    with options.drafting_report(report, table, out) as page, replacing(out) as draft:
        ignored = [name for name in ignore or () if name != time]
        roles = Roles(target, outcome, weight, categorical or (), ignored)
        rows = read_rows(table, roles, options.Spelling(decimal, dates, missing))
        timeline = Timeline(rows, time, is_feature=time not in (ignore or ())) if time else None
        rows = timeline.rows if timeline else rows
        if report and len(rows.y) < FEWEST_ROWS:
            raise ValueError(f"--report needs {FEWEST_ROWS} rows or more, to hold some out.")
        names = ", ".join(each.y.name for each in rows.each_target)
        say(f"{count(len(rows.y), 'row')} to predict {names} from", "bold")
        show_columns(rows)
        estimator = _make_model(model, rows, roles.outcomes, seed)
        if split := timeline.hold_out() if timeline else hold_out(rows, seed):
            train, test = split
            _fit(estimator, train, timeline)
            origin = (
                f"They {'are the latest' if timeline else 'were held out'} of {table.name}, and a "
                "trial model learned from the rest. The saved model was then fitted with them too."
            )
            show_scores(estimator, train, test, seed, page, origin)
            del split, train, test
        else:
            note("There are too few rows to hold some out, so the model is not scored.")
        estimator = _make_model(model, rows, roles.outcomes, seed)
        used = _fit(estimator, rows, timeline)
        estimator.save(draft)
    _summarise(estimator)
    say(f"Saved {out}: a {type(estimator).__name__} fitted on {used}.")
    if report:
        say(f"Saved {report}: a report on the held-out rows.")


def _fit(model: Any, rows: Any, timeline: Any) -> str:
    """Fit the model, and say on what. In time order, `rows` are the timeline's earliest."""
    accepted = inspect.signature(model.fit).parameters
    if timeline and "X_val" in accepted:
        train, latest = timeline.hold_out(len(rows.y))
        given = {"X_val": latest.X, "y_val": latest.y}
        if "sample_weight_val" in accepted:
            given["sample_weight_val"] = latest.weights
        model.fit(train.X, train.y, sample_weight=train.weights, **given)
        return f"{count(len(train.y), 'row')} and validated on the latest {len(latest.y):,}"
    model.fit(rows.X, rows.y, sample_weight=rows.weights)
    return f"all {count(len(rows.y), 'row')}"


def _make_model(kind: str, rows: Any, outcomes: list[str | None], seed: int) -> Any:
    if len(outcomes) == 1:
        return make_model(kind, rows.is_label, seed, outcomes[0])
    pairs = zip(rows.y, outcomes, strict=True)
    declared = {name: getattr(bosquet, each.title())() for name, each in pairs if each}
    return make_model(kind, False, seed).set_params(outcome=declared or "auto")


def _summarise(model: Any) -> None:
    outcomes = getattr(model, "outcome_", None)
    if not isinstance(outcomes, dict):
        outcomes = {model.outcome_name_: outcomes}
    for name, outcome in outcomes.items():
        kind = "a number" if outcome is None else type(outcome).__name__.lower()
        if (levels := getattr(model, "classes_", getattr(outcome, "levels", None))) is not None:
            kind = f"categorical, {count(len(levels), 'level')}"
        say(f"Target: {name}, read as {kind}.")
    shares = zip(model.schema_.names, model.feature_importances_, strict=True)
    ranked = sorted(shares, key=lambda pair: -pair[1])[:5]
    if leading := [f"{name} {share:.0%}" for name, share in ranked if share >= 0.005]:
        say(f"Most useful: {', '.join(leading)}.")
