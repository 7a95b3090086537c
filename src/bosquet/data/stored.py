"""The base of everything that a fitted model is made of."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


def frozen(values: ArrayLike, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return `values` contiguous and read-only, copying only if needed.

    Numba compiles once for each layout and writability, so kernel inputs all take this form.
    """
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


class ArrayOf(NamedTuple):
    """Marks a field of a `Stored` class as an array that must have this type and shape."""

    dtype: Any
    ndim: int = 1


Floats = Annotated[NDArray[np.float64], ArrayOf(np.float64)]
FloatTable = Annotated[NDArray[np.float64], ArrayOf(np.float64, ndim=2)]
Indices = Annotated[NDArray[np.int64], ArrayOf(np.int64)]
Flags = Annotated[NDArray[np.bool_], ArrayOf(np.bool_)]


@dataclass(frozen=True, eq=False)
class Stored:
    """A frozen record that may come from a file, so it checks itself when it is made."""

    def __post_init__(self) -> None:
        for each in fields(self):
            for dtype, ndim in getattr(each.type, "__metadata__", ()):
                value = np.asarray(getattr(self, each.name))
                if value.dtype != dtype or value.ndim != ndim:
                    raise ValueError(f"{each.name} has the wrong type or shape")
                object.__setattr__(self, each.name, frozen(value, dtype))
        if not self.is_sound():
            raise ValueError(f"the parts of {type(self).__name__} do not fit together")

    def is_sound(self) -> Any:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        # Going through the constructor drops cached values and makes the arrays read-only again.
        return type(self), tuple(getattr(self, each.name) for each in fields(self))
