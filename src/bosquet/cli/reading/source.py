"""A CSV or Parquet file as the DuckDB view `cells`, with columns `place`, c0, c1, ...

Columns go by position and users' text is bound or quoted, so nothing in a file is ever SQL.
"""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from bosquet.cli.reading.layout import find_layout
from bosquet.data.tables import check_distinct


@dataclass(frozen=True)
class Source:
    """An open file. A column without a name is called "", and every CSV column is VARCHAR."""

    database: duckdb.DuckDBPyConnection
    names: list[str]
    types: list[str]
    n_rows: int
    separator: str | None = None  # None for Parquet.


def literal(text: object) -> str:
    """Text as an SQL string, for the places where DuckDB takes no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def connect(database: str = ":memory:") -> duckdb.DuckDBPyConnection:
    """A DuckDB that downloads nothing, prints nothing and works in UTC."""
    connection = duckdb.connect(database, config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


@contextmanager
def open_source(path: Path, expected: Sequence[str]) -> Iterator[Source]:
    """Open a file. The `expected` column names help to find the header of a CSV file."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Give one CSV or Parquet file.")
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    # Absolute, so that it is no URL; escaped, so that it is no pattern.
    location = literal(glob.escape(str(path.absolute())))
    try:
        with connect() as database:
            database.execute("SET temp_directory = ''")  # No .tmp folder in the user's own.
            # On thousands of columns, these would spend a minute on planning the query.
            database.execute(
                "SET disabled_optimizers = 'expression_rewriter,common_subexpressions'"
            )
            if is_parquet:
                source = _open_parquet(database, location)
            else:
                source = _open_csv(database, location, path, expected)
            check_distinct(filter(None, source.names))
            yield source
    except duckdb.Error as error:
        cause = str(error).partition("Possible ")[0].partition("\n\n")[0]
        raise ValueError(f"Cannot read {path}: {cause:.300}") from None
    except RuntimeError as error:
        if "Query interrupted" in str(error):  # How DuckDB reports Ctrl-C.
            raise KeyboardInterrupt from None
        raise


def _open_parquet(database: duckdb.DuckDBPyConnection, location: str) -> Source:
    # DuckDB renames "a" if it has met "A", so the names come from the file's own schema.
    names, n_nested = [], 0
    fields = database.sql(f"SELECT name, num_children FROM parquet_schema({location})").fetchall()
    for name, n_children in fields[1:]:
        if not n_nested:
            names.append("" if name.startswith("__index_level_") else name)
        n_nested = max(n_nested - 1, 0) + (n_children or 0)
    columns = ", ".join(f"c{index}" for index in range(len(names)))
    scan = f"read_parquet({location}, hive_partitioning = false) AS file({columns})"
    database.execute(f"CREATE VIEW cells AS SELECT row_number() OVER () AS place, * FROM {scan}")
    types = [str(each) for each in database.sql("FROM cells").types[1:]]
    return Source(database, names, types, _count(database))


def _open_csv(
    database: duckdb.DuckDBPyConnection, location: str, path: Path, expected: Sequence[str]
) -> Source:
    layout = find_layout(path, expected)
    columns = [f"c{index}" for index in range(len(layout.names))]
    # DuckDB keeps what it has read of a file until it meets its limit, so give it a low one:
    # room for its buffers, and for some batches of rows however wide they are.
    row_bytes = path.stat().st_size * (10 if layout.gzipped else 1) // (layout.n_rows + 1)
    database.execute(f"SET memory_limit = '{200 + len(columns) + row_bytes // 20}MB'")
    declared = ", ".join(f"{column}: 'VARCHAR'" for column in [*columns, "surplus"])
    # `place` stands in for `skip`, which miscounts where line ends are mixed. A row that DuckDB
    # splits into more fields than the layout did fills `surplus`, and the count below tells.
    database.execute(f"""
        CREATE VIEW cells AS FROM (
            SELECT row_number() OVER () - {layout.n_head} AS place, * FROM read_csv(
                {location}, auto_detect = false, columns = {{{declared}}}, header = false,
                delim = {literal(layout.separator)}, quote = '"', escape = '"',
                nullstr = chr(1), null_padding = true, strict_mode = false, parallel = false,
                hive_partitioning = false, compression = '{"gzip" if layout.gzipped else "none"}')
            WHERE regexp_matches(concat({", ".join(columns)}), '[^\\s\\pZ]')
        ) WHERE place > 0 AND surplus IS NULL""")
    if _count(database) != layout.n_rows:
        raise ValueError(
            f"The quotes in {path} leave its rows in doubt. Remove spaces before them."
        )
    return Source(
        database, layout.names, ["VARCHAR"] * len(columns), layout.n_rows, layout.separator
    )


def _count(database: duckdb.DuckDBPyConnection) -> int:
    return int(database.sql("SELECT count(*) FROM cells").fetchall()[0][0])
