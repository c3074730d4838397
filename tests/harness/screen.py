"""What text looks like on a terminal."""

import re
import unicodedata

COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def without_colour(text: str) -> str:
    return COLOUR.sub("", text)


def width(line: str) -> int:
    """How many cells the line takes."""
    visible = [c for c in without_colour(line) if unicodedata.category(c) not in ("Mn", "Cf")]
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)


def unsafe_characters(text: str) -> set[str]:
    """Controls other than newline, bytes that are not UTF-8, and marks that reorder text."""
    return {
        c
        for c in text.replace("\n", "")
        if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(c) in ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI", "FSI")
    }
