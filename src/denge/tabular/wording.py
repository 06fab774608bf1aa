"""Counts and users' text inside sentences."""

from collections.abc import Iterable

MAX_QUOTED = 60


def quoted(text: str) -> str:
    return repr(text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}...")


def listed(texts: Iterable[str], most: int = 5) -> str:
    """
    >>> listed("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    texts = list(texts)
    shown = ", ".join(map(quoted, texts[:most]))
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
