"""Users' text on its way to a terminal."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or recolour the screen."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
