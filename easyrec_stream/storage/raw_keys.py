"""Lists and reads S3 keys that obstore refuses as paths, such as one with `//` in it.

obstore fails a whole listing on one such key, and cannot be made to request it. So these few
requests are signed here, with S3's Signature Version 4.
"""

import hashlib
import hmac
import time
from collections.abc import Iterator
from datetime import datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, unquote_plus, urlencode, urlsplit
from urllib.request import Request, urlopen
from xml.etree import ElementTree

from easyrec_stream.storage.access_keys import AccessKey

_TIMEOUT_SECS = 30


class RawRequestError(Exception):
    """Its text is worded like obstore's errors, which the `Store` classifies."""


def is_raw(key: str) -> bool:
    return not key.isprintable() or any(part in ("", ".", "..") for part in key.split("/"))


def _metadata(path: str, size: str, modified: datetime, tag: str | None) -> dict[str, Any]:
    return {"path": path, "size": int(size), "last_modified": modified, "e_tag": tag}


class RawClient(NamedTuple):
    """Its methods give what obstore's of the same names do."""

    bucket_url: str
    region: str
    key: AccessKey

    def list(self, folder: str, delimiter: str = "") -> Iterator[dict[str, Any]]:
        """With a delimiter, a subfolder is an entry that has only a path, with its slash."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": folder and f"{folder}/"}
        query |= {"delimiter": delimiter} if delimiter else {}
        while True:
            page = ElementTree.fromstring(self._send("GET", "", query)[1])
            for each in page.iterfind("{*}CommonPrefixes/{*}Prefix"):
                yield {"path": unquote_plus(each.text or "")}
            for each in page.iterfind("{*}Contents"):
                names = "Key", "Size", "LastModified", "ETag"
                path, size, modified, tag = (each.findtext(f"{{*}}{name}", "") for name in names)
                if not (path := unquote_plus(path)).endswith("/"):
                    yield _metadata(path, size, datetime.fromisoformat(modified), tag)
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    def head(self, key: str) -> dict[str, Any]:
        headers = self._send("HEAD", key, {})[0]
        modified = parsedate_to_datetime(headers["Last-Modified"])
        return _metadata(key, headers["Content-Length"], modified, headers["ETag"])

    def get_range(self, key: str, *, start: int, length: int) -> bytes:
        return self._send("GET", key, {}, f"bytes={start}-{start + length - 1}")[1]

    def _send(
        self, method: str, key: str, query: dict[str, str], byte_range: str = ""
    ) -> tuple[Any, bytes]:
        url = f"{self.bucket_url}/{quote(key)}?{urlencode(sorted(query.items()), quote_via=quote)}"
        headers = self._signed_headers(method, url) | ({"Range": byte_range} if byte_range else {})
        request = Request(url.rstrip("?"), headers=headers, method=method)
        try:
            with urlopen(request, timeout=_TIMEOUT_SECS) as response:
                return response.headers, response.read()
        except HTTPError as error:
            if error.code == 404:
                raise FileNotFoundError from None
            answer = error.read().decode(errors="replace")
            raise RawRequestError(
                f"Server returned non-2xx status code: {error.code} {answer}"
            ) from None
        except (OSError, HTTPException) as error:
            raise RawRequestError(f"HTTP error: {error}") from None

    def _signed_headers(self, method: str, url: str) -> dict[str, str]:
        parts, now = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        payload = "UNSIGNED-PAYLOAD"
        headers = {"host": parts.netloc, "x-amz-content-sha256": payload, "x-amz-date": now}
        headers |= {"x-amz-security-token": self.key.token} if self.key.token else {}
        names, scope = ";".join(headers), [now[:8], self.region, "s3", "aws4_request"]
        lines = [f"{name}:{value}" for name, value in headers.items()]
        request = "\n".join([method, parts.path, parts.query, *lines, "", names, payload])
        digest = hashlib.sha256(request.encode()).hexdigest()
        signature = f"AWS4{self.key.secret}".encode()
        for text in [*scope, "\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope), digest])]:
            signature = hmac.digest(signature, text.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={'/'.join([self.key.access_id, *scope])}, "
            f"SignedHeaders={names}, Signature={signature.hex()}"
        )
        return headers
