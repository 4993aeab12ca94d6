"""Taking secrets out of what a server says, for some servers echo them."""

import json
import re
from collections.abc import Iterable

_TELLING_LENGTH = 8
_URL_SECRET = re.compile(r"""(?<=://)[^/\s'"]+(?=@)|(?<=[?&])([\w.%-]+=)[^&\s'"]+""")


def without_url_secrets(text: str) -> str:
    """The text with `***` for the credentials and the query's values of each URL in it."""
    return _URL_SECRET.sub(r"\1***", text)


def redacted(text: str, secrets: Iterable[str], *, shortest: int = 3) -> str:
    """The text with `***` for each secret of at least the `shortest` length."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) < shortest:
            break
        if len(secret) >= _TELLING_LENGTH:
            text = text.replace(secret, "***").replace(json.dumps(secret)[1:-1], "***")
        else:  # A stand-in key like "test" must not garble "latest".
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text
