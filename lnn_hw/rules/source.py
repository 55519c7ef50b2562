"""A rule file's text, and errors that point into it."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from fractions import Fraction
from itertools import islice
from pathlib import Path

from lnn_hw.errors import LnnError
from lnn_hw.rules.limits import MAX_FILE_BYTES, MAX_NAME, MAX_TOKENS

_NUMBER = re.compile(r"[+-]?(\d{1,60}\.?\d{0,60}|\.\d{1,60})([eE][+-]?0?[0-3]?\d)?", re.ASCII)


@dataclass(frozen=True)
class SourceText:
    """The text of a rule file, and its name for errors.

    A place in the text is the number of characters before it.
    """

    text: str
    name: str

    @staticmethod
    def of(text: str, name: str) -> "SourceText":
        if len(text) > MAX_FILE_BYTES:
            raise LnnError(
                f"{name}: the file is over the limit of {MAX_FILE_BYTES >> 20} MB for rules. "
                "Check that it is the rule file and not the data."
            )
        text = unicodedata.normalize("NFC", re.sub("\r\n?", "\n", text.removeprefix("\ufeff")))
        source = SourceText(text + "\n", name)
        if odd := re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", text):
            raise source.error(odd.start(), "this is not plain UTF-8 text. Save the file as UTF-8.")
        words = islice(re.finditer(r"#[^\n]*|[\w.]+|\S", text), MAX_TOKENS, None)
        if extra := next(words, None):
            raise source.error(
                extra.start(),
                f"the file is over the limit of {MAX_TOKENS:,} words and signs. Shorten it.",
            )
        return source

    def place(self, at: int) -> str:
        """A place in the text as `file:line:column`."""
        line, column = self.text.count("\n", 0, at) + 1, at - self.text.rfind("\n", 0, at)
        return f"{self.name}:{line}:{column}"

    def error(self, at: int, message: str) -> LnnError:
        return LnnError(f"{self.place(at)}: {message}")

    def number(self, at: int, text: str) -> Fraction:
        if not _NUMBER.fullmatch(text):
            raise self.error(
                at, f"'{text[:40]}' is not a number between 1e-39 and 1e39. Write one such as 2.5."
            )
        return Fraction(text)

    def whole(self, at: int, text: str, what: str, least: int, most: int) -> int:
        value = self.number(at, text)
        if value.denominator != 1 or not least <= value <= most:
            raise self.error(
                at, f"{what} cannot be {text}. Use a whole number from {least} to {most}."
            )
        return int(value)

    def count_lines(self, opening: str, what: str, most: int) -> None:
        """Refuses too many lines that open in some way. This is quicker than parsing them."""
        lines = islice(re.finditer(rf"(?m)^[ \t]*{opening}", self.text), most, None)
        if extra := next(lines, None):
            raise self.error(
                extra.start(), f"there are more {what} than the limit of {most}. Remove some."
            )

    def checked_name(self, at: int, name: str) -> str:
        if not name.strip() or len(name) > MAX_NAME:
            raise self.error(at, f"this name is empty or too long. Use 1 to {MAX_NAME} characters.")
        return name


@dataclass(frozen=True)
class TranslatedText(SourceText):
    """Rule text that was made from a file in another format. Errors point into the original."""

    original: SourceText
    places: tuple[int, ...]

    def place(self, at: int) -> str:
        line = min(self.text.count("\n", 0, at), len(self.places) - 1)
        return self.original.place(self.places[line])


def read_text(path: Path | str) -> str:
    """A rule file's text, or enough of it to show that it is too long."""
    with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
        return file.read(MAX_FILE_BYTES + 1)


def suggestion(word: str, known: Iterable[str], otherwise: str) -> str:
    """Names the nearest known word as the remedy, if one is near."""
    folded = {name.casefold(): name for name in known}
    near = get_close_matches(word.casefold()[:MAX_NAME], list(folded)[:2000], n=1)
    return f"Did you mean {shown(folded[near[0]])}?" if near else otherwise


def shown(word: str) -> str:
    """A user's text in quotes, cut short, and with nothing that a terminal would act on."""
    return "'" + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in word[:60]) + "'"


def listing(words: Iterable[str], most: int = 12) -> str:
    quoted = [shown(word) for word in words]
    return ", ".join(quoted[:most]) + (", ..." if len(quoted) > most else "")
