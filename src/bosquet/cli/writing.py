"""Blocks of results to CSV or Parquet."""

import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import duckdb
import pandas as pd

from bosquet.cli.reading.source import connect, literal
from bosquet.data.files import replacing

# A spreadsheet runs a cell that starts like this as a formula, unless it is only a number.
_FORMULA = re.compile(r"^(?![-+]?[\d.]+$)(?=\s*[-=+@]|[\t\r])")


def write_blocks(blocks: Iterable[pd.DataFrame], out: Path | None) -> None:
    """Write to standard output, or to a file that appears only once it is whole."""
    if out is None:
        _write_csv(blocks, sys.stdout.buffer)
        return
    with replacing(out) as draft:
        if out.suffix.lower() in (".parquet", ".pq"):
            try:
                _write_parquet(blocks, draft)
            except duckdb.IOException as error:
                raise OSError(f"Cannot write {out}: {error}") from None
        else:
            with draft.open("wb") as file:
                _write_csv(blocks, file)


def _write_csv(blocks: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    for index, block in enumerate(blocks):
        for name in block.select_dtypes(exclude=["number", "bool"]):
            block[name] = block[name].map(
                {v: _FORMULA.sub("'", str(v)) for v in block[name].unique()}
            )
        file.write(block.to_csv(header=not index, index=False, lineterminator="\n").encode())


def _write_parquet(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    # DuckDB cannot append to Parquet, so the blocks gather on disk and not in memory.
    with tempfile.TemporaryDirectory() as folder, connect(f"{folder}/blocks.db") as database:
        for index, block in enumerate(blocks):
            if not index:
                database.execute(f"SET memory_limit = '{200 + 4 * block.shape[1]}MB'")
                database.from_df(block).create("results")
            else:
                database.append("results", block)
        target = literal(path.absolute())
        database.execute(f"COPY results TO {target} (FORMAT parquet, USE_TMP_FILE false)")
