"""Numbers, lists and users' labels as they appear in messages."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def number(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, and every digit before the point."""
    if not math.isfinite(value) or not (value == 0 or 1e-4 <= abs(value) < 1e15):
        return f"{value:.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    text = f"{value + 0.0:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def apart(one: float, other: float, digits: int = 4) -> tuple[str, str]:
    """Two numbers with enough digits to show that they differ."""
    while digits < 16 and number(one, digits) == number(other, digits):
        digits += 1
    return number(one, digits), number(other, digits)


def from_to(wanted: float, reached: float, measure: str) -> str:
    unit, sign = (100, "%") if measure == "share" else (1, "")
    return "from {} to {}".format(*(text + sign for text in apart(unit * wanted, unit * reached)))


def figure(value: float, measure: str) -> str:
    return f"{number(100 * value)}%" if measure == "share" else number(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[object], most: int = 6) -> str:
    texts = [str(item) for item in items[:most]]
    if len(items) > most:
        texts.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def quoted(items: Iterable[object], most: int = 6) -> str:
    return listed([repr(str(item)) for item in items], most)


def rows_named(rows: Sequence[int]) -> str:
    return f"row{'s' * (len(rows) > 1)} {listed(rows, 5)}"


def nearest(word: str, choices: Iterable[str], closeness: float = 0.6) -> str | None:
    from difflib import get_close_matches

    by_fold = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(word.casefold(), by_fold, n=1, cutoff=closeness)
    return by_fold[close[0]] if close else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    return f" Did you mean {near!r}?" if (near := nearest(word, choices)) else ""


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def grid(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """Aligned columns: the first `labels` to the left, the rest to the right."""
    lines = [[cell.replace("\n", " ") for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if place < labels else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )
