"""Which parts make up each kind of model."""

from functools import singledispatch
from typing import Any, NamedTuple

from bosquet.data.outcomes import Integer
from bosquet.engine import links
from bosquet.export.partitions import grid_part, partition_parts
from bosquet.export.parts import Part, Program
from bosquet.export.sums import round_leaves, sum_parts
from bosquet.models.partition_model import PartitionModel
from bosquet.models.point import PointModel
from bosquet.models.training import Encoder


class Style(NamedTuple):
    leaf_bits: int | None = None
    batched: bool = True


@singledispatch
def compose(model: Any, encoder: Encoder, style: Style) -> Program:
    """The program for an estimator's fitted record."""
    raise TypeError(f"A {type(model).__name__} cannot be written as C.")


def _predict(source: str) -> Part:
    return Part("predict", "", facts={"source": source})


@compose.register
def _point(model: PointModel, encoder: Encoder, style: Style) -> Program:
    is_number = model.classes is None
    leaves = round_leaves(model.total, style.leaf_bits, is_number)
    parts = sum_parts("sum", leaves, encoder.schema.columns, encoder.bins, style.batched)
    error_of = "a prediction" if is_number else "a probability"
    if model.total.link == links.EXPONENTIAL:
        error_of += ", relative to itself"
    return Program([*parts, _predict("sum")], model.total.n_columns, leaves.max_error, error_of)


@compose.register
def _partition(model: PartitionModel, encoder: Encoder, style: Style) -> Program:
    parts, error = partition_parts("cells", model, encoder, *style)
    if not model.cells.is_ordered:
        return Program([*parts, _predict("cells")], len(model.classes), error, "a probability")
    facts = {
        "source": "grid",
        "most_pieces": len(model.cells.grid.cell_of_piece),
        "is_whole": isinstance(model.outcome, Integer),
    }
    parts += [grid_part("grid", "cells", model), Part("summaries", "", facts=facts)]
    return Program(parts, 1, error, "the cdf", is_distribution=True)
