"""Column names that Python would refuse or rewrite, spelt so that they can stand in a formula's calls.

Python's parser turns the micro sign into a Greek mu, joins accents to their letters, and refuses `m²` and `class`.
"""

import keyword
import re
import unicodedata
from collections.abc import Hashable

TOKEN = re.compile(r"""`([^`]+)`|'[^']*'|"[^"]*"|([^\x00-\x7f\s])""")
ESCAPE = re.compile(r"_u([0-9a-f]{6})_")


def escaped_name(name: Hashable) -> str:
    text = "".join(map(_escaped_if_awkward, str(name)))
    return _escape(text[0]) + text[1:] if keyword.iskeyword(text) else text


def escaped_formula(text: str) -> str:
    """Quoted strings are values, and stay as they are."""

    def escaped(match: re.Match[str]) -> str:
        return f"`{escaped_name(match[1])}`" if match[1] else _escaped_if_awkward(match[2]) if match[2] else match[0]

    return TOKEN.sub(escaped, text)


def unescaped(text: str) -> str:
    return ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def _escaped_if_awkward(char: str) -> str:
    is_odd_digit = char.isalnum() and not f"_{char}".isidentifier()
    is_awkward = is_odd_digit or unicodedata.category(char)[0] == "M" or not unicodedata.is_normalized("NFKC", char)
    return _escape(char) if is_awkward else char


def _escape(char: str) -> str:
    return f"_u{ord(char):06x}_"
