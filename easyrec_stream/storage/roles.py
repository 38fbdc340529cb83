"""Trades a pod's token file for a key that expires: IRSA on Amazon, RRSA on Alibaba Cloud."""

import os
import re
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen
from xml.etree import ElementTree

from easyrec_stream.errors import SourceError, TransientError

_TIMEOUT_SECS = 30
_SESSION_NAME = "easyrec-stream"
#: After a failed renewal, a key that is still valid is used for this long before the next try.
_RENEWAL_PAUSE_SECS = 30


@dataclass
class Role:
    """Keeps one role's key, and renews it when half of its life has passed."""

    #: The variable that names the token file, for messages.
    variable: str
    _token_file: str
    _endpoint: str
    #: The names of the token in the request, and of the key's secret and token in the answer.
    _names: tuple[str, str, str]
    _parameters: tuple[tuple[str, str], ...]
    #: The last key's id, secret and token.
    last_key: tuple[str, str, str] = field(default=("", "", ""), repr=False)
    _renew_at: float = 0.0
    _expires_at: float = 0.0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def key(self) -> tuple[str, str, str]:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self.last_key, self._expires_at = self._fetch()
                    self._renew_at = (now + self._expires_at) / 2
                except TransientError:
                    if now + _TIMEOUT_SECS >= self._expires_at:
                        raise
                    self._renew_at = now + _RENEWAL_PAUSE_SECS
            return self.last_key

    def discard_key(self) -> None:
        """For a key that the service no longer accepts."""
        with self._lock:
            self._renew_at = self._expires_at = 0.0

    def _fetch(self) -> tuple[tuple[str, str, str], float]:
        token_name, secret_name, session_name = self._names
        try:
            # The cluster replaces this file regularly, so it is read each time.
            token = Path(self._token_file).read_text().strip()
        except OSError as error:
            raise SourceError(f"Cannot read the file in {self.variable}: {error}.") from None
        parameters = {**dict(self._parameters), token_name: token}
        if token_name == "OIDCToken":
            parameters["Timestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        problem = f"Cannot get an access key from {self._endpoint}"
        try:
            body = urlencode(parameters).encode()
            with urlopen(self._endpoint, body, _TIMEOUT_SECS) as response:
                answer = ElementTree.fromstring(response.read())
            names = ("AccessKeyId", secret_name, session_name, "Expiration")
            access_id, secret, session, end = (answer.findtext(f".//{{*}}{n}", "") for n in names)
            return (access_id, secret, session), datetime.fromisoformat(end).timestamp()
        except HTTPError as error:
            # Only the code is quoted, because the rest of the answer may repeat the token.
            code = re.search(r"Code\W+([\w.]+)|$", error.read().decode(errors="replace"))
            reason = f"{problem}: HTTP {error.code} {(code and code[1]) or ''}".strip()
            if error.code >= 500 or re.search("429|Throttling|IDPCommunication|Expired", reason):
                raise TransientError(f"{reason}.") from None
            raise SourceError(
                f"{reason}. Check that the role trusts the token in {self.variable}."
            ) from None
        except (OSError, HTTPException) as error:
            raise TransientError(f"{problem}: {error}.") from None
        except (ElementTree.ParseError, ValueError):
            raise SourceError(f"{problem}: its answer holds no key. Check that address.") from None


#: All the stores and readers of a process share one key.
_shared_role = cache(Role)


def aws_role() -> Role | None:
    """The role that the environment names, if any. No request is made yet."""
    variable, env = "AWS_WEB_IDENTITY_TOKEN_FILE", os.environ
    if not (env.get(variable) and env.get("AWS_ROLE_ARN")):
        return None
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    amazon = f"sts.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
    endpoint = env.get("AWS_ENDPOINT_URL_STS") or env.get("AWS_ENDPOINT_URL") or amazon
    parameters = (
        ("Action", "AssumeRoleWithWebIdentity"),
        ("Version", "2011-06-15"),
        ("RoleArn", env["AWS_ROLE_ARN"]),
        ("RoleSessionName", env.get("AWS_ROLE_SESSION_NAME") or _SESSION_NAME),
    )
    names = ("WebIdentityToken", "SecretAccessKey", "SessionToken")
    return _shared_role(variable, env[variable], _url(endpoint), names, parameters)


def alibaba_role() -> Role | None:
    variable, env = "ALIBABA_CLOUD_OIDC_TOKEN_FILE", os.environ
    if not (env.get(variable) and env.get("ALIBABA_CLOUD_ROLE_ARN")):
        return None
    endpoint = env.get("ALIBABA_CLOUD_STS_ENDPOINT") or "sts.aliyuncs.com"
    parameters = (
        ("Action", "AssumeRoleWithOIDC"),
        ("Version", "2015-04-01"),
        ("Format", "XML"),
        ("RoleArn", env["ALIBABA_CLOUD_ROLE_ARN"]),
        ("OIDCProviderArn", env.get("ALIBABA_CLOUD_OIDC_PROVIDER_ARN", "")),
        ("RoleSessionName", env.get("ALIBABA_CLOUD_ROLE_SESSION_NAME") or _SESSION_NAME),
    )
    names = ("OIDCToken", "AccessKeySecret", "SecurityToken")
    return _shared_role(variable, env[variable], _url(endpoint), names, parameters)


def _url(endpoint: str) -> str:
    return endpoint if re.match("https?://", endpoint) else f"https://{endpoint}"
