"""What the text in a column spells, and the SQL that reads it as numbers, dates or durations.

One pass sorts every cell of the file into a shape. Decisions rest on all of them, so a column
is never read one way at its top and another way further down.
"""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bosquet.cli.options import Spelling
from bosquet.cli.reading.source import Source, literal
from bosquet.data.columns import Kind
from bosquet.data.spelling import GAP_WORDS

SHAPES: dict[Kind, tuple[str, ...]] = {
    "number": ("whole", "code", "point", "comma", "unsure point", "unsure comma"),
    "date": ("date", "day-first", "month-first", "unsure date"),
    "duration": ("duration",),
}

_SPACER = r"[\pZ'’]"
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def _number_pattern(mark: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(({thousands}|{_SPACER})\d{{2,3}})*({thousands}|{_SPACER})\d{{3}}"
    return literal(rf"[-+−]?((\d+|{grouped})({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?")


def _formats(*days: str) -> list[str]:
    # Two-digit years first: %Y would take 24 for the year 24.
    return [day + year + time for day in days for year in ("%y", "%Y") for time in _TIMES]


_MACROS = rf"""
CREATE MACRO slashed(v) AS regexp_replace(v, '^(\d+)[-.](\d+)[-.]', '\1/\2/');
CREATE MACRO day_first(v) AS try_strptime(slashed(v), {_formats("%d/%m/")});
CREATE MACRO month_first(v) AS try_strptime(slashed(v), {_formats("%m/%d/")});
CREATE MACRO is_year_last(v) AS regexp_matches(v,
    '^(\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d)( |$)');
CREATE MACRO plain_date(v) AS CASE
    WHEN regexp_matches(v, '^\d{{4}}[-/.]\d\d?[-/.]\d\d?([ T]|$)') THEN coalesce(
        try_strptime(slashed(v), {["%Y/%m/%d" + time for time in _TIMES]}),
        try_cast(slashed(v) AS TIMESTAMPTZ)::TIMESTAMP)
    WHEN regexp_full_match(v, '\d{{4}}-\d\d') AND v BETWEEN '19' AND '21'
        THEN try_strptime(v, '%Y-%m')
    WHEN regexp_matches(v, '^(\d\d?[- .]+\pL{{3,9}}|\pL{{3,9}}[- .]+\d\d?)[- .,]+\d\d')
        THEN try_strptime(regexp_replace(v, '[- .,]+', ' ', 'g'),
            {_formats("%d %b ", "%d %B ", "%b %d ", "%B %d ")})
END;
CREATE MACRO duration(v) AS CASE
    WHEN regexp_full_match(v, '-?(\d+ days? )?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?')
        THEN try_cast(v AS INTERVAL)
    WHEN regexp_full_match(v, '(?i)\d\d?:\d\d(:\d\d)? [ap]m')
        THEN try_strptime(v, ['%I:%M %p', '%I:%M:%S %p']) - TIMESTAMP '1900-01-01'
END;
CREATE MACRO shape(v) AS CASE
    WHEN v IS NULL THEN 'gap'
    WHEN regexp_full_match(v, '0\d+') THEN 'code'
    WHEN regexp_full_match(v, {_number_pattern(r"[.]", ",")}) THEN CASE
        WHEN NOT contains(v, '.') AND NOT contains(v, ',') THEN 'whole'
        WHEN NOT regexp_full_match(v, {_number_pattern(",", r"[.]")}) THEN 'point'
        WHEN contains(v, '.') THEN 'unsure point' ELSE 'unsure comma' END
    WHEN regexp_full_match(v, {_number_pattern(",", r"[.]")}) THEN 'comma'
    WHEN lower(v) IN ({", ".join(map(literal, sorted(GAP_WORDS)))})
        OR regexp_full_match(v, '(?i)[-+]?inf(inity)?') THEN 'gap'
    WHEN NOT regexp_matches(v, '\d') THEN 'word'
    WHEN plain_date(v) IS NOT NULL THEN 'date'
    WHEN is_year_last(v) THEN CASE
        WHEN day_first(v) = month_first(v) THEN 'date'
        WHEN day_first(v) <> month_first(v) THEN 'unsure date'
        WHEN day_first(v) IS NOT NULL THEN 'day-first'
        WHEN month_first(v) IS NOT NULL THEN 'month-first' ELSE 'word' END
    WHEN duration(v) IS NOT NULL THEN 'duration'
    ELSE 'word'
END;
"""


class Sighting(NamedTuple):
    """The first cell of some shape in a column, and how many there are."""

    row: int
    text: str
    n_cells: int


@dataclass(frozen=True)
class Profile:
    """The shapes in a text column, gaps left out."""

    name: str
    shapes: dict[str, Sighting]

    def share(self, kind: Kind) -> float:
        """The part of the cells that spell this kind of value."""
        total = sum(each.n_cells for each in self.shapes.values())
        return sum(self.shapes[s].n_cells for s in SHAPES[kind] if s in self.shapes) / (total or 1)

    def stray(self, kind: Kind) -> Sighting | None:
        """The first cell that does not spell this kind of value."""
        return min((v for s, v in self.shapes.items() if s not in SHAPES[kind]), default=None)

    def point_at(self, cell: Sighting) -> str:
        """The start of a message about a cell."""
        return f"Column {self.name!r} holds {cell.text!r:.60} in data row {cell.row:,}"

    def refuse_stray(self, kind: Kind, other_way: str = "") -> None:
        """Raise if some cell does not spell this kind of value."""
        if cell := self.stray(kind):
            raise ValueError(
                f"{self.point_at(cell)}, which is not a {kind}. Correct it, or pass "
                f"--missing {shlex.quote(cell.text[:60])} if it marks a gap{other_way}."
            )


class TextReader:
    """Reads the text columns at `positions` of a source."""

    def __init__(self, source: Source, positions: Sequence[int], spelling: Spelling) -> None:
        self._spelling = spelling
        gaps = ", ".join(literal(text.strip()) for text in ["", *(spelling.missing or [])])
        # Trimming is slow and seldom needed. A NUL is padding too, in fixed-width exports.
        source.database.execute(rf"""{_MACROS}
            CREATE MACRO trimmed(v) AS CASE WHEN ascii(v) BETWEEN 33 AND 126
                AND ascii(right(v, 1)) BETWEEN 33 AND 126 THEN v
                ELSE regexp_replace(v, '^[\s\pZ]+|[\s\pZ\x00]+$', '', 'g') END;
            CREATE MACRO tidy(v) AS CASE WHEN trimmed(v) NOT IN ({gaps}) THEN trimmed(v) END""")
        found: dict[int, dict[str, Sighting]] = defaultdict(dict)
        if positions:
            cells = ", ".join(f"c{position}" for position in positions)
            query = f"""
                SELECT position, shape(v) AS found, min(place), arg_min(v, place), count(*)
                FROM (SELECT place, position, tidy(cell) AS v FROM (SELECT place,
                    unnest({list(positions)}) AS position, unnest([{cells}]) AS cell FROM cells))
                GROUP BY ALL"""
            for position, shape, *sighting in source.database.sql(query).fetchall():
                if shape != "gap":
                    found[position][shape] = Sighting(*sighting)
        self.profiles = {at: Profile(source.names[at], found[at]) for at in positions}
        # Where semicolons separate fields, 1.234 may well be a thousand and more.
        self._point_is_sure = source.separator != ";" or any("point" in s for s in found.values())

    def expression(self, position: int, kind: Kind) -> str:
        """SQL for a column's values as this kind. Raises if a cell does not settle its meaning."""
        profile, text = self.profiles[position], f"tidy(c{position})"
        profile.refuse_stray(kind)
        if not profile.shapes:
            return "NULL::DOUBLE"
        if kind == "duration":
            return f"duration({text})"
        if kind == "date":
            parser = self._date_order(profile).replace("-", "_")
            return (
                f"CASE WHEN is_year_last({text}) THEN {parser}({text}) ELSE plain_date({text}) END"
            )
        thousands = "." if self._decimal_mark(profile) == "," else ","
        digits = f"regexp_replace({text}, {literal(f'{_SPACER}|[{thousands}]')}, '', 'g')"
        return f"try_cast(replace(replace({digits}, ',', '.'), '−', '-') AS DOUBLE)"

    def _decimal_mark(self, profile: Profile) -> str:
        shapes, mark = profile.shapes, self._spelling.decimal
        if mark != "," and "comma" in shapes:
            raise ValueError(
                f"{profile.point_at(shapes['comma'])}, a number with a decimal comma. "
                "Pass --decimal , if the file writes all its numbers so."
            )
        if mark == "," and "point" in shapes:
            raise ValueError(
                f"{profile.point_at(shapes['point'])}, which does not agree with --decimal ,"
            )
        unsure = shapes.get("unsure comma")
        if not self._point_is_sure:
            unsure = unsure or shapes.get("unsure point")
        if mark is None and unsure and "point" not in shapes:
            raise ValueError(
                f"{profile.point_at(unsure)}, which may have decimals or thousands. "
                "Pass --decimal . or --decimal , to name the decimal mark."
            )
        return mark or "."

    def _date_order(self, profile: Profile) -> str:
        shown = [order for order in ("day-first", "month-first") if order in profile.shapes]
        if not (self._spelling.dates or shown) and "unsure date" in profile.shapes:
            raise ValueError(
                f"{profile.point_at(profile.shapes['unsure date'])}, which may start with the day "
                "or the month. Pass --dates day-first or --dates month-first."
            )
        order = self._spelling.dates or (shown or ["day-first"])[0]
        if against := [each for each in shown if each != order]:
            raise ValueError(
                f"{profile.point_at(profile.shapes[against[0]])}, but its dates are taken to be "
                f"{order}. Write them all one way, and pass that as --dates."
            )
        return order
