"""Redacting an MCP server's credentials from its replies, since some servers echo them."""

import re
from typing import Any

from pydantic import SecretStr

from graphflow.base.redaction import redacted
from graphflow.errors import DefinitionError

_CREDENTIAL_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|PWD|AUTH(ORIZATION)?|COOKIE|CREDENTIAL|_PAT|DSN)S?"
    r"(?![A-Z])"
)
_URL_PASSWORD = re.compile(r"://[^:/@\s]*:([^@\s]+)@")


class ServerSecrets:
    """The environment variables, headers and query parameters that a server was given.

    All of them are redacted from an error. From a result, only the credentials are: redacting an
    ordinary setting, such as a folder's name, would corrupt the data.
    """

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._credentials: set[str] = set()

    def register(self, name: str, value: str | SecretStr, *, credential: bool = False) -> str:
        """Remember a value so that it is redacted, and return it as plain text."""
        if isinstance(value, SecretStr):
            value, credential = value.get_secret_value(), True
        if not isinstance(value, str):
            raise DefinitionError(f"{name!r} must be text, not {type(value).__name__}. Is it set?")
        passwords = _URL_PASSWORD.findall(value)
        forms = {value.strip(), *value.split()[-1:], *passwords}  # "Bearer x" may come back as "x".
        self._given |= forms
        is_credential = credential or _CREDENTIAL_NAME.search(name.upper())
        self._credentials.update(forms if is_credential else passwords)
        return value

    def redact_error(self, text: str) -> str:
        """An error's text without any of the values."""
        return redacted(text, self._given)

    def redact_data(self, data: Any) -> Any:
        """Text or JSON data without the credentials."""
        if isinstance(data, dict):
            return {self.redact_data(key): self.redact_data(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self.redact_data(item) for item in data]
        return redacted(data, self._credentials, shortest=8) if isinstance(data, str) else data
