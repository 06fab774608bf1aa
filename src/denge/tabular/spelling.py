"""When two spellings are the same name or the same category."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

# A second spelling is a category of its own, as "Aa" is beside "aa", when it is too common to be a slip.
OWN_CATEGORY_ROWS = 5
OWN_CATEGORY_SHARE = 0.2


def tidy(text: str) -> str:
    """One form for accents, full-width letters and spaces."""
    return " ".join(unicodedata.normalize("NFKC", text.replace("\0", "")).split())


def category_key(text: str) -> str:
    """Blind to case, to a closing full stop, and to 1 against 1.0."""
    # Turkish pairs İ with i and I with ı, and English pairs I with i, so all four are one letter here.
    folded = tidy(text).replace("İ", "i").casefold().replace("ı", "i")
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", folded).removesuffix(".")


def name_key(text: str) -> str:
    """Blind also to how words are joined: "Model Year" is "model_year"."""
    return re.sub(r"[\s_.-]", "", category_key(text))


def distinct_categories(counts: Mapping[str, int]) -> Counter[str]:
    """Rows per category, each under its commonest spelling."""
    spellings = defaultdict(list)
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings[category_key(text)].append(text)
    merged: Counter[str] = Counter()
    for commonest, *others in spellings.values():
        merged[commonest] += counts[commonest]
        for text in others:
            is_own = counts[text] >= max(OWN_CATEGORY_ROWS, OWN_CATEGORY_SHARE * counts[commonest])
            merged[text if is_own and not re.fullmatch(r"[-\d.,]+", text) else commonest] += counts[text]
    return merged


def positions(texts: Iterable[str], categories: Iterable[str]) -> dict[str, int]:
    """Each text's place among the categories, or -1. An exact match comes first."""
    exact = {category: place for place, category in enumerate(categories)}
    loose = {category_key(category): place for category, place in reversed(exact.items())}
    return {text: exact[text] if text in exact else loose.get(category_key(text), -1) for text in texts}
