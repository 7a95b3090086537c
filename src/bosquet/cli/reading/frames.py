"""A source as pandas frames: whole and by inference for fitting, in blocks for a fitted model."""

import shlex
from collections.abc import Iterator, Mapping

import pandas as pd

from bosquet.cli.options import Spelling
from bosquet.cli.reading.levels import LevelReader, settle_levels
from bosquet.cli.reading.names import find_columns
from bosquet.cli.reading.source import Source
from bosquet.cli.reading.values import SHAPES, Profile, TextReader
from bosquet.data.columns import Kind
from bosquet.data.schema import Schema
from bosquet.data.spelling import disguised_number

_VECTOR_ROWS = 2048  # DuckDB hands rows over in multiples of this.
_BLOCK_CELLS = 500_000
_MOST_VECTORS = 8


def _stored(source: Source, position: int) -> tuple[Kind, str]:
    """The kind of a column that Parquet gives a type to, and SQL for its values."""
    stored, column = source.types[position], f"c{position}"
    if stored.endswith(("]", ")")) and not stored.startswith(("DECIMAL", "ENUM")):
        raise ValueError(
            f"Column {source.names[position]!r} holds lists or records, which a model cannot use. "
            "Flatten it, or fit with --ignore."
        )
    if stored.startswith(("DATE", "TIMESTAMP")):
        return "date", f"CASE WHEN isfinite({column}) THEN {column}::TIMESTAMP END"
    if stored.startswith(("TIME", "INTERVAL")):
        return "duration", f"to_microseconds((epoch({column}) * 1e6)::BIGINT)"
    if stored.startswith("DECIMAL"):
        return "number", f"{column}::VARCHAR::DOUBLE"  # The direct cast may be a last digit off.
    if stored in ("FLOAT", "DOUBLE") or "INT" in stored:
        return "number", f"{column}::DOUBLE"
    return "category", f"{column}::VARCHAR"


def _expression(source: Source, text: TextReader, position: int, kind: Kind) -> str:
    """SQL for a column's values as this kind; a category comes as text."""
    column, stored = f"c{position}", source.types[position]
    if stored == "VARCHAR" and kind != "category":
        return text.expression(position, kind)
    if stored == "VARCHAR":
        return (
            f"tidy({column})" if source.separator else f"IF(tidy({column}) <> '', {column}, NULL)"
        )
    stored_kind, expression = _stored(source, position)
    if kind == "category" and stored_kind != "number":
        return f"regexp_replace(({expression})::VARCHAR, ' 00:00:00$', '')"
    if kind == "category":
        return f"IF(isfinite({expression}), {column}::VARCHAR, NULL)"
    if kind == stored_kind:
        return expression
    if (kind, stored) == ("number", "BOOLEAN"):
        return f"{column}::DOUBLE"
    query = f"SELECT {column}::VARCHAR FROM cells WHERE {column} IS NOT NULL LIMIT 1"
    if found := source.database.sql(query).fetchall():
        name = source.names[position]
        raise ValueError(f"Column {name!r} holds {found[0][0]!r:.60}, which is not a {kind}.")
    return "NULL::DOUBLE"


def _text_reader(
    source: Source, kinds: Mapping[int, Kind | None], spelling: Spelling
) -> TextReader:
    texts = [
        at for at, kind in kinds.items() if source.types[at] == "VARCHAR" and kind != "category"
    ]
    return TextReader(source, texts, spelling)


def _select(source: Source, text: TextReader, kinds: Mapping[int, Kind]) -> str:
    columns = [f"{_expression(source, text, at, kind)} AS v{at}" for at, kind in kinds.items()]
    return f"SELECT {', '.join(columns)} FROM cells"


def _keep_as_labels(name: str) -> str:
    return f", or --categorical {shlex.quote(name)} if the column holds labels"


def _infer_kind(profile: Profile, is_csv: bool, most: float) -> Kind:
    """The kind that a text column spells. Past the share `most`, what is left over is a mistake."""
    shapes = set(profile.shapes)
    if "code" in shapes and shapes <= {"code", "whole", "word"}:
        return "category"
    if not is_csv and shapes <= {"whole", "word"}:
        return "category"  # Whoever stored digits as text in Parquet meant it.
    for kind in SHAPES:
        if profile.share(kind) > (most if kind == "number" else 0.5):
            profile.refuse_stray(kind, _keep_as_labels(profile.name))
            return kind
    return "category"


def read_for_fit(
    source: Source, declared: Mapping[int, Kind | None], targets: list[int], spelling: Spelling
) -> pd.DataFrame:
    """The columns at these positions, each as its declared kind or else as what it holds."""
    text = _text_reader(source, declared, spelling)
    is_csv = source.separator is not None
    kinds: dict[int, Kind] = {}
    for at, kind in declared.items():
        if kind is None and at in text.profiles:
            # A feature of 0, 1, 2 and "3+" is a fair category; a target like that is a mistake.
            kind = _infer_kind(text.profiles[at], is_csv, 0.5 if at in targets else 0.9)
        kinds[at] = kind or _stored(source, at)[0]
    source.database.execute("RESET memory_limit")  # The whole table is wanted now.
    frame = source.database.sql(_select(source, text, kinds)).df()
    columns = {}
    for at, kind in kinds.items():
        name, values = source.names[at], frame[f"v{at}"]
        if kind == "category":
            inferred = at in text.profiles
            retype = is_csv or source.types[at] != "VARCHAR"
            values = settle_levels(name, values, merge=inferred and is_csv, retype=retype)
            if inferred and (example := disguised_number(values.categories.tolist())):
                raise ValueError(
                    f"Column {name!r} looks like numbers but holds text such as {example!r:.60}. "
                    f"Write plain numbers, or pass --missing for a gap{_keep_as_labels(name)}."
                )
        columns[name] = values
    return pd.DataFrame(columns, copy=False)


def read_blocks(source: Source, schema: Schema, spelling: Spelling) -> Iterator[pd.DataFrame]:
    """The model's columns, a block of rows at a time. Any refusal comes now, before the first."""
    if schema.named or set(schema.names) <= set(source.names):
        positions = find_columns(schema.names, source.names, "the model")
    elif len(positions := [at for at, n in enumerate(source.names) if n]) != len(schema.names):
        raise ValueError(
            f"The model was fitted on {len(schema.names)} columns without names, so the table "
            f"must have just those, in order. It has {len(positions)}."
        )
    columns = dict(zip(positions, schema.columns, strict=True))
    kinds = {at: column.kind for at, column in columns.items()}
    query = _select(source, _text_reader(source, kinds, spelling), kinds)
    readers = {f"v{at}": LevelReader(c) for at, c in columns.items() if c.kind == "category"}
    n_vectors = min(max(_BLOCK_CELLS // (_VECTOR_ROWS * len(columns)), 1), _MOST_VECTORS)

    def blocks() -> Iterator[pd.DataFrame]:
        result = source.database.execute(query)
        while len(block := result.fetch_df_chunk(n_vectors)):
            levels = {label: reader.read(block[label]) for label, reader in readers.items()}
            yield block.assign(**levels).set_axis(schema.names, axis=1)
        for reader in readers.values():
            reader.report()

    return blocks()
