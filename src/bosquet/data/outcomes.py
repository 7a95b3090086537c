"""What kind of thing an outcome is, as the user declares it or as fitting settles it."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Numeric:
    """What `Continuous` and `Integer` share."""

    lower: float | None = None
    upper: float | None = None
    atoms: Literal["auto"] | tuple[float, ...] | None = "auto"
    inferred: bool = field(default=False, kw_only=True, repr=False, compare=False)


@dataclass(frozen=True)
class Continuous(Numeric):
    pass


@dataclass(frozen=True)
class Integer(Numeric):
    pass


@dataclass(frozen=True)
class Categorical:
    levels: tuple[Any, ...] | None = None
    inferred: bool = field(default=False, kw_only=True, repr=False, compare=False)


Outcome = Continuous | Integer | Categorical
