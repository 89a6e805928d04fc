"""Users' names: tidied on the way in, checked, and made harmless on the way out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from tallymc.errors import InputError, name_some

# Control characters, marks that reverse the direction of text, and bytes that did not decode.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with those characters spelt out as Python escapes."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def tidy(name: str) -> str:
    """A name without what cannot be seen: stray spaces, and how its accents are composed."""
    if name.isascii() and name.isprintable():
        return name.strip()
    visible = re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", name))
    return re.sub(r"[\xa0\t\r\n]+", " ", visible).strip()


def keyword(heading: str) -> str:
    """A heading as the readers look it up: "Sample ID" and "sample_id" give "sampleid"."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def listed(names: Iterable[object]) -> list[str]:
    """Names as a list. One name alone is not taken apart into letters."""
    return [names] if isinstance(names, str) else [str(name) for name in names]


def check_unique(names: Iterable[object], what: str, source: object, advice: str = "") -> None:
    """Refuse names that occur twice, and list them."""
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{source} has duplicate {what} names: {name_some(repeated)}.{advice}")
