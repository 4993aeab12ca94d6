"""The files and folders that a model is kept out of, unless the program allows them."""

import re
from collections.abc import Iterable
from pathlib import Path

from graphflow.errors import DefinitionError

# They hold credentials, and settings that name commands to run.
VERSION_CONTROL = (".git", ".hg", ".svn")
_CREDENTIAL_FOLDERS = (".ssh", ".gnupg", ".aws", ".azure", ".kube")
_CREDENTIAL_FILES = (".envrc", ".netrc", ".pgpass", ".pypirc", ".npmrc", ".git-credentials")
_SSH_KEYS = ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_NAMES = frozenset({".env", *VERSION_CONTROL, *_CREDENTIAL_FOLDERS, *_CREDENTIAL_FILES, *_SSH_KEYS})
# The names under which cloud consoles and their tutorials have keys saved.
_DOWNLOADED_KEYS = re.compile(
    r"(?:(?:.*[-_.])?(?:credentials|secrets|accesskeys)|token"
    r"|service[-_]?account[-_]?(?:key)?|client_secret.*|.*-firebase-adminsdk-.*)\.(?:json|csv)"
)
_ENDINGS = (".env", ".pem", ".key", ".p12", ".pfx")
_TEMPLATES = (".example", ".sample", ".template", ".dist")


class PrivateNames:
    """Recognizes version control's folders, `.env` files and keys, other than those in `allow`."""

    def __init__(self, allow: Iterable[str]) -> None:
        names = None if isinstance(allow, str) or not isinstance(allow, Iterable) else list(allow)
        if names is None or not all(isinstance(name, str) and "/" not in name for name in names):
            raise DefinitionError(
                f"allow= takes a list of names without folders, such as ['.env'], not {allow!r}."
            )
        self._allowed = set(map(_key, names))

    def covers(self, place: Path) -> bool:
        """Whether the last name of this path is private."""
        name = _key(place.name)
        if name in self._allowed or name.endswith(_TEMPLATES):
            return False
        return (
            name in _NAMES
            or _DOWNLOADED_KEYS.fullmatch(name) is not None
            or name.startswith((".env.", ".env-", ".env_", ".env~"))
            or (name.endswith(_ENDINGS) and not place.is_dir())
        )


def _key(name: str) -> str:
    """Some file systems ignore letter case, trailing dots and spaces, and what follows a colon."""
    return name.casefold().partition(":")[0].rstrip(". ")
