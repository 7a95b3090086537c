"""Text from a file to the levels of a category."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from bosquet.cli.console import count, note
from bosquet.cli.reading.names import Matcher, fold
from bosquet.data.columns import Level
from bosquet.data.schema import MANY_LEVELS, Column


def _category(codes: np.ndarray, levels: Sequence[Level | None]) -> pd.Categorical:
    """A column from codes into levels, which may repeat or be None."""
    merged, distinct = pd.factorize(np.array(levels, dtype=object))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(distinct, dtype=object))


def settle_levels(name: str, texts: pd.Series, merge: bool, retype: bool) -> pd.Categorical:
    """A category for fitting.

    With `merge`, spellings of one word become the commonest of them. With `retype`, levels that
    are all booleans or all plain numbers become such, as they would be in a Python user's frame.
    """
    codes, distinct = pd.factorize(texts)
    levels = distinct.tolist()
    if merge:
        commonest: dict[str, str] = {}
        keys = list(map(fold, levels))
        for index in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable").tolist():
            commonest.setdefault(keys[index], levels[index])
        written, levels = levels, [commonest[key] for key in keys]
        if changed := [pair for pair in zip(written, levels, strict=True) if pair[0] != pair[1]]:
            note(
                f"Column {name!r}: merged {count(len(changed), 'other spelling')}, such as "
                f"{changed[0][0]!r} into {changed[0][1]!r}. --categorical keeps them apart."
            )
    if retype and all(level.lower() in ("true", "false") for level in levels):
        levels = [level.lower() == "true" for level in levels]
    elif retype and all(re.fullmatch(r"-?(0|[1-9]\d*)(\.0|\.\d*[1-9])?", each) for each in levels):
        levels = [float(level) if "." in level else int(level) for level in levels]
    return _category(codes, levels)


class LevelReader:
    """Reads blocks of text as a fitted column's levels, and keeps count of the unknown ones."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._matcher = Matcher(map(str, column.levels))
        self._numbers = {level: level for level in column.levels if not isinstance(level, str)}
        self._n_unknown = 0
        self._example = ""

    def read(self, texts: pd.Series) -> pd.Categorical:
        """The levels of one block."""
        codes, distinct = pd.factorize(texts)
        levels = [self._find(text) for text in distinct.tolist()]
        if unknown := [code for code, level in enumerate(levels) if level is None]:
            self._n_unknown += int(np.isin(codes, unknown).sum())
            self._example = self._example or distinct[unknown[0]]
        return _category(codes, levels)

    def _find(self, text: str) -> Level | None:
        if (index := self._matcher.find(text)) is not None:
            return self._column.levels[index]
        with suppress(ValueError):
            return self._numbers.get(float(text))
        return None

    def report(self) -> None:
        """Tell of unknown levels, unless the column is an id that the model does not use."""
        if self._n_unknown and self._column.levels:
            rare = " or too rare" * (len(self._column.levels) >= MANY_LEVELS)
            note(
                f"Column {self._column.name!r}: {count(self._n_unknown, 'row')} with a level that "
                f"was unseen{rare} in training, such as {self._example!r:.60}, read as a gap."
            )
