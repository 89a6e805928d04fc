"""Users' text, made harmless to a terminal or a page."""

import re

# Control characters, marks that reverse the direction of text, and bytes that did not decode.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with those characters spelt out as Python escapes."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
