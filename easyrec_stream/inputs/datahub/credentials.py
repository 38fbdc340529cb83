"""Access keys: where they come from, signing with them, and keeping them out of messages."""

import logging
import os
import re
from dataclasses import dataclass, field
from types import SimpleNamespace

from datahub.auth import AliyunAccount

from easyrec_stream.errors import ConfigError
from easyrec_stream.protos.source_pb2 import DatahubServer

_ID = "ALIBABA_CLOUD_ACCESS_KEY_ID"
_SECRET = "ALIBABA_CLOUD_ACCESS_KEY_SECRET"
_TOKEN = "ALIBABA_CLOUD_SECURITY_TOKEN"
_TOKEN_HEADER = "x-datahub-security-token"

# At debug level pydatahub logs the headers that it signs, the STS token among them.
logging.getLogger("datahub.account").addFilter(lambda entry: _TOKEN_HEADER not in str(entry.msg))


@dataclass(frozen=True)
class Credentials:
    access_id: str = field(repr=False)
    secret: str = field(repr=False)
    token: str = field(repr=False)
    #: The settings that they came from, for messages.
    origin: str

    @classmethod
    def find(cls, source: DatahubServer) -> "Credentials":
        """The config's keys or else the environment's; a mix of the two would never be valid."""
        if source.akId or source.akSecret:
            names = ("akId", "akSecret", "security_token")
            values = [getattr(source, name).strip() for name in names]
        else:
            names = (_ID, _SECRET, "security_token" if source.security_token else _TOKEN)
            values = [os.environ.get(name, "").strip() for name in (_ID, _SECRET)]
            values.append((source.security_token or os.environ.get(_TOKEN, "")).strip())
        if not values[0] or not values[1]:
            raise ConfigError(
                f"DataHub needs an access key. Set both akId and akSecret, or leave both out and "
                f"set {_ID} and {_SECRET} in the environment."
            )
        for name, value in zip(names, values, strict=True):
            if not re.fullmatch(r"[ -~]*", value):
                raise ConfigError(f"{name} holds a line break or a non-ASCII character. Remove it.")
        origin = f"{names[0]} and {names[1]}"
        if values[2]:
            origin += f", and that {names[2]} has not expired"
        return cls(values[0], values[1], values[2], origin)

    def sign(self, method: str, path: str, headers: dict[str, str]) -> None:
        """Adds the headers that prove who sends this request."""
        if self.token:
            headers[_TOKEN_HEADER] = self.token
        account = AliyunAccount(access_id=self.access_id, access_key=self.secret)
        account.sign_request(SimpleNamespace(method=method, path_url=path, headers=headers))

    def quote(self, text: object) -> str:
        """A server's words, made fit for a message: servers echo requests, keys included."""
        safe = str(text)
        for secret in filter(None, (self.token, self.secret, self.access_id)):
            # A development key such as "local" must not blank out part of "localhost".
            edge = r"\b" if len(secret) < 8 and secret.isalnum() else ""
            safe = re.sub(edge + re.escape(secret) + edge, "***", safe)
        safe = re.sub(rf"(?i)({_TOKEN_HEADER}\W+|(?-i:DATAHUB) )\S+", r"\1***", safe)
        return "".join(c if c.isprintable() else " " for c in safe[:300]).strip()
