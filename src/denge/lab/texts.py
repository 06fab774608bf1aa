"""The texts of one language, read from its folder in `content/`."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

CONTENT = Path(__file__).with_name("content")
Language = Literal["en", "tr"]
LANGUAGES: tuple[Language, ...] = get_args(Language)


@dataclass(frozen=True)
class Texts:
    """A key is a file's name and then a path in it: "figures.ridge.best" is in `figures.toml`."""

    language: Language
    prefix: tuple[str, ...] = ()

    def __call__(self, key: str, **fields: object) -> str:
        text: str = self.entry(key)
        return text.format(**fields)

    def entry(self, key: str) -> Any:
        file, *path = (*self.prefix, *key.split("."))
        entry = _load(self.language, file)
        for name in path:
            entry = entry[name]
        return entry

    @property
    def root(self) -> "Texts":
        return Texts(self.language)

    def under(self, key: str) -> "Texts":
        return Texts(self.language, (*self.prefix, *key.split(".")))


@cache
def _load(language: Language, file: str) -> Any:
    return tomllib.loads((CONTENT / language / f"{file}.toml").read_text(encoding="utf-8"))
