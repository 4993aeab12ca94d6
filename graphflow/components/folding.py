"""Removing the marks that people leave out when they type a query."""

import re
import unicodedata

_ARABIC = "\u0620-\u06d3"
_CYRILLIC = "\u0400-\u052f"
# Persian's half space is typed as a space or not at all. Like an underscore, it then matches both.
_HALF_SPACE = re.compile(f"(?<=[{_ARABIC}])\u200c(?=[{_ARABIC}])")
_OPTIONAL = re.compile(
    "[\u00ad\u034f\u061c\u180b-\u180f\u200c-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff"  # Unseen.
    "\ufe00-\ufe0f\U000e0100-\U000e01ef"  # Variation selectors.
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew vowels and cantillation.
    "\u0610-\u061a\u0640\u064b-\u0652\u0656-\u065f\u0670"  # Arabic vowels, and the tatweel.
    "\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed\u08d3-\u08ff"  # Marks for recitation.
    "\u0730-\u074a"  # Syriac vowels.
    "\u0951\u0952]"  # Vedic accents.
)
_ACCENTS = re.compile(
    f"(?<![{_CYRILLIC}\u0300-\u036f])[\u0300-\u036f]+"
    # In Cyrillic, only stress and the dots of yo are optional. Other marks make letters, as in й.
    "|(?<![\u0413\u0433\u041a\u043a])[\u0300\u0301]|(?<=[\u0415\u0435])\u0308"
    "|(?<=\u0627)[\u0653-\u0655]"  # A hamza is often left off an alef, but off no other letter.
)
# Unicode does not take these apart: an alef wasla, letters with a stroke, and joined letters.
_PLAIN_LETTERS = str.maketrans(
    dict(zip("\u0671łŁøØđĐħĦ\u0131", "\u0627lLoOdDhHi", strict=True))
    | {"œ": "oe", "Œ": "OE", "æ": "ae", "Æ": "AE"}
)


def without_marks(text: str) -> str:
    """A text without accents, optional vowels and invisible characters. Letters stay distinct."""
    if text.isascii():
        return text
    text = _HALF_SPACE.sub("_", unicodedata.normalize("NFKD", text))
    text = _ACCENTS.sub("", _OPTIONAL.sub("", text)).translate(_PLAIN_LETTERS)
    return unicodedata.normalize("NFC", text)
