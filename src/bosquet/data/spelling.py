"""Recognising numbers that were written as text."""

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
_WHOLE = re.compile(r"[-+]?\d+")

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
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    if not numbers or any(map(is_code, numbers)):
        return None
    others = [text for text in texts if not _NUMBER.fullmatch(text)]
    words = [text for text in others if text.lower() not in GAP_WORDS]
    if len(words) > max(len(numbers) // 10, min(len(numbers) // 2, 3)):
        return None
    fractions = [text for text in numbers if not _WHOLE.fullmatch(text)]
    if not fractions and len(numbers) <= FEW_LEVELS:
        return None
    return (words or [text for text in others if text] or fractions or numbers)[0]
