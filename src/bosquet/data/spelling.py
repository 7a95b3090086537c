"""Recognising numbers and dates that were written as text."""

from __future__ import annotations

import re
from collections.abc import Sequence

# What people and programs write in a column of numbers where there is none, in lower case.
GAP_WORDS = frozenset(
    ["", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "nan", "null", "none", "nil"]
) | {"missing", "<na>", "nat", "\\n", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}

# Loose on purpose: any separators, a currency, a percent sign, a bound, accountants' brackets.
_NUMBER = re.compile(
    r"[(<>~]?=?\s?[-+−]?[$€£¥]?\s?[-−]?"
    r"(\d+|\d{1,3}([,.'’\s]\d{2,3})*[,.'’\s]\d{3}|(?=[.,]\d))([.,]\d*)?(e[-+]?\d+)?"
    r"\s?[%$€£¥]?[-)]?",
    re.IGNORECASE,
)
_CODE = re.compile(r"0\d+")
_UNIT = re.compile(r"(?<=\d)\s?(°|[^\W\d])([^\W\d]|/){0,11}$")
_DATE = re.compile(r"(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4})([ T]\d.*)?")
# Whole numbers and bands ("<=50K", ">2.5") are common names of levels.
_LEVEL_LIKE = re.compile(r"[-+]?\d+|[<>].*")

# This many whole numbers still work as levels; more of them need their order.
FEW_LEVELS = 20
_SAMPLE = 1000


def is_code(text: str) -> bool:
    """Whether digits start with a zero that a number would not have, as in "007"."""
    return _CODE.fullmatch(text) is not None


def disguised_number(levels: Sequence[object]) -> str | None:
    """A value which shows that these distinct levels are really numbers, or None if they are not.

    That value is a stray word if there is one, since that is what has to be mended.
    """
    texts = [str(level).strip() for level in levels[:: len(levels) // _SAMPLE + 1]]
    texts = [text for text in texts if text]
    # One unit throughout ("1.5 kg") is a measure; many endings ("2.0 TDI", "12A") are names.
    units = {found[0].strip() for text in texts if (found := _UNIT.search(text))}
    bare = {text: _UNIT.sub("", text) if len(units) == 1 else text for text in texts}
    numbers = [text for text in texts if _NUMBER.fullmatch(bare[text])]
    others = [text for text in texts if not _NUMBER.fullmatch(bare[text])]
    words = [text for text in others if text.lower() not in GAP_WORDS]
    if len(words) > max(len(numbers) // 10, min(len(numbers) // 2, 3)):
        return None
    fractions = [text for text in numbers if not _LEVEL_LIKE.fullmatch(bare[text])]
    if not fractions and (len(numbers) <= FEW_LEVELS or any(map(is_code, numbers))):
        return None
    return (words or others or fractions or numbers)[0]


def are_dates(levels: Sequence[object]) -> bool:
    """Whether these distinct levels are dates, and too many to do without their order."""
    return len(levels) > FEW_LEVELS and all(_DATE.fullmatch(str(each)) for each in levels[:_SAMPLE])
