"""The small pieces of HTML that drawings are made of."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from shiny.ui import Tag, TagChild, tags

from denge.lab.texts import Texts

Tone = Literal["good", "middle", "bad", "plain"]


def number(value: float, decimals: int = 3) -> str:
    return f"{value:.2e}" if abs(value) >= 1e6 else f"{value:z.{decimals}f}"


def size(value: float, decimals: int = 3) -> str:
    """A positive size, with at least two significant digits however small it is."""
    if value == 0 or 10 ** (1 - decimals) <= value < 1e4:
        return number(value, decimals)
    digits, power = f"{value:.1e}".split("e")
    return f"{value:#.2g}" if 1e-4 <= value < 1 else f"{digits}×10{superscript(int(power))}"


def superscript(power: int) -> str:
    return str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def vector(values: Iterable[float], decimals: int = 3) -> str:
    return f"[{', '.join(number(value, decimals) for value in values)}]"


def reading(text: str, tone: Tone = "plain") -> Tag:
    """What the figure shows, in a sentence."""
    return tags.p(text, class_=f"reading {tone}")


def facts(*pairs: tuple[str, str]) -> Tag:
    return tags.dl(*(tags.div(tags.dt(name), tags.dd(value)) for name, value in pairs), class_="facts")


def table(header: Sequence[TagChild], *rows: Sequence[TagChild]) -> Tag:
    """The first cell of each row names it. A wide table scrolls by itself, by keyboard too."""
    head = tags.thead(tags.tr(*(tags.th(cell, scope="col") for cell in header)))
    body = tags.tbody(*(tags.tr(tags.th(row[0], scope="row"), *map(tags.td, row[1:])) for row in rows))
    return tags.div(tags.table(head, body), class_="scroll", tabindex="0")


def matrix(caption: str, values: Any, decimals: int = 3) -> Tag:
    return grid(caption, [[tags.td(number(v, decimals)) for v in row] for row in np.atleast_2d(values)])


def grid(caption: str, rows: Iterable[Iterable[Tag]]) -> Tag:
    return tags.table(tags.caption(caption), *(tags.tr(*row) for row in rows), class_="matrix")


def side_by_side(*children: TagChild) -> Tag:
    return tags.div(*children, class_="side-by-side")


def in_english(content: Tag, texts: Texts) -> Tag:
    """denge's own messages are in English only, so they are folded and marked as that."""
    content.attrs["lang"] = "en"
    summary = tags.summary(texts.root("site.in_english"))
    return tags.details(summary, content)
