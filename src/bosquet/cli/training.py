"""The rows that a command learns from, and the account that it gives of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bosquet.cli.console import count, note, progress, show_table
from bosquet.cli.options import Spelling
from bosquet.cli.reading.frames import read_for_fit
from bosquet.cli.reading.names import find_columns
from bosquet.cli.reading.source import open_source
from bosquet.data.columns import Kind
from bosquet.data.schema import infer_schema
from bosquet.data.tables import quote_names
from bosquet.data.targets import read_target, read_weights
from bosquet.report.columns import describe_columns

# What programs write for a missing label. "None" and "-" are often labels in their own right.
NO_LABEL = ("na", "n/a", "#n/a", "<na>", "nan", "null")


@dataclass(frozen=True)
class Rows:
    """Features, target and weights, row for row. Several targets make `y` a table."""

    X: pd.DataFrame
    y: pd.Series | pd.DataFrame
    weights: np.ndarray | None = None

    @property
    def is_label(self) -> bool:
        """Whether the target is one label, and not a number or several columns."""
        return self.y.ndim == 1 and isinstance(self.y.dtype, pd.CategoricalDtype)

    @property
    def each_target(self) -> list["Rows"]:
        """The same rows with each target by itself."""
        if self.y.ndim == 1:
            return [self]
        return [Rows(self.X, self.y[name], self.weights) for name in self.y]

    def take(self, rows: np.ndarray) -> "Rows":
        """The rows that a mask or indices pick."""
        weights = None if self.weights is None else self.weights[rows]
        return Rows(self.X.iloc[rows], self.y.iloc[rows], weights)


@dataclass(frozen=True)
class Roles:
    """What the user has said about the columns."""

    target: str | Sequence[str]
    outcome: str | Sequence[str] | None = None  # One for all targets, or one for each.
    weight: str | None = None
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else list(self.target)

    @property
    def outcomes(self) -> list[str | None]:
        """What each target was declared to be, or None."""
        given = [self.outcome] if isinstance(self.outcome, str) else list(self.outcome or ["auto"])
        if len(given) not in (1, len(self.targets)):
            raise ValueError("Give --outcome once, or once for each --target, in their order.")
        return [None if each == "auto" else each for each in given] * (
            len(self.targets) // len(given)
        )


def read_rows(path: Path, roles: Roles, spelling: Spelling) -> Rows:
    """Read a table for fitting, without the rows that have no target or no weight."""
    with progress("Reading", None), open_source(path, roles.targets) as source:
        names = source.names
        targets = find_columns(roles.targets, names, "--target")
        weight = find_columns([roles.weight] if roles.weight else [], names, "--weight")
        ignored = find_columns(roles.ignore, names, "--ignore")
        categorical = find_columns(roles.categorical, names, "--categorical")
        for at, name in zip(targets, roles.targets, strict=True):
            if at in weight + ignored:
                raise ValueError(f"The target {name!r} cannot be in --weight or --ignore too.")
            if targets.count(at) > 1:
                raise ValueError(f"--target names {name!r} twice.")
        if not source.n_rows:
            raise ValueError(f"{path} has a header but no rows.")
        if "" in names[:-1]:
            note(f"Left out {count(names.count(''), 'column')} without a name.")
        kinds: dict[int, Kind | None] = {
            at: "category" if at in categorical else None
            for at, name in enumerate(names)
            if name and at not in ignored
        }
        kinds.update(dict.fromkeys(weight, "number"))
        for at, outcome in zip(targets, roles.outcomes, strict=True):
            if outcome:
                kinds[at] = "category" if outcome == "categorical" else "number"
        X = read_for_fit(source, kinds, targets, spelling)
    columns = [X.pop(names[at]) for at in targets]
    y = pd.concat(columns, axis=1) if len(columns) > 1 else columns[0]
    weights = X.pop(names[weight[0]]).to_numpy() if weight else None
    if X.columns.empty:
        raise ValueError(f"{path} has no column to predict {quote_names(roles.targets)} from.")
    rows = Rows(X, y, weights)
    for place, at in enumerate(targets):
        gaps = target_gaps(rows.each_target[place], as_written=at in categorical)
        rows = rows.take(~gaps) if gaps.any() else rows
    return usable_rows(rows, roles)


def target_gaps(rows: Rows, as_written: bool) -> np.ndarray:
    """Which rows lack their one target. A note counts them."""
    y = rows.y
    if not rows.is_label:
        gaps = y.isna() | y.isin([np.inf, -np.inf]) if y.dtype.kind == "f" else y.isna()
    else:
        words = [each for each in y.cat.categories if str(each).lower() in NO_LABEL]
        gaps = y.isna() | y.isin([] if as_written else words)
    if gaps.all():
        raise ValueError(f"The target {y.name!r} has no values.")
    if gaps.any():
        note(f"Left out {count(gaps.sum(), 'row')} where the target {y.name!r} is missing.")
    return gaps.to_numpy()


def usable_rows(rows: Rows, roles: Roles) -> Rows:
    try:
        weights = read_weights(rows.weights, len(rows.y))
    except ValueError as error:
        raise ValueError(str(error).replace("sample_weight", f"--weight {roles.weight}")) from None
    for each in rows.each_target:
        read_target(each.y, len(each.y))  # Refuses dates before anything is printed.
    return rows if weights is None else rows.take(weights > 0)


def show_columns(rows: Rows) -> None:
    """Print what each feature is taken to be, exactly as the model will see it."""
    show_table(*describe_columns(*infer_schema(rows.X, weights=rows.weights)), n_text=3)
