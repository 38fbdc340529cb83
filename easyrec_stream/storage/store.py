"""`Store`: S3, OSS and Google Cloud Storage, through obstore.

Every request is made here, and a failed one raises `SourceError`. It is never a plain OSError,
which Arrow also raises for invalid bytes, and which a reader would take for a damaged file.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError, PreconditionError
from obstore.store import GCSStore, S3Store

from easyrec_stream.errors import ConfigError, SourceError, TransientError
from easyrec_stream.protos.dataset_pb2 import ObjectStorage
from easyrec_stream.storage.access_keys import ALIBABA, AWS, AccessKey
from easyrec_stream.storage.object_reader import ObjectReader
from easyrec_stream.storage.raw_keys import RawClient, RawRequestError, is_raw

_SETTINGS = "data_config.object_storage"
_CLIENT: Any = {
    "allow_http": True,  # Only for an endpoint that is written with http://.
    "connect_timeout": "30s",
    "read_timeout": "30s",
    "timeout": "1h",
}
#: Inputs retry by themselves, for up to max_outage_secs.
_FEW_RETRIES: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=30)}
#: S3 copies at most 5 GB in one request, and OSS 1 GB.
_MAX_COPY_BYTES = 1 << 30
#: An upload has at most 10,000 parts.
_MIN_PART_BYTES, _MAX_PARTS = 8 << 20, 9000
# obstore gives these details only as text. 416 means that the object has shrunk since it was
# opened, which the retry then reports.
_TRANSIENT = re.compile(
    r"HTTP error: |status code: (5(?!01)\d\d|408|416|429)"
    r"|<Code>(RequestTimeout|ConditionalRequestConflict|NoSuchUpload)<"
)
_EXPIRED = re.compile(r"<Code>(ExpiredToken|SecurityTokenExpired|TokenRefreshRequired)<")


class DeniedError(SourceError):
    """The access key lacks the permission for a request."""


class ObjectPath(str):
    """The URL of an object that exists. It knows its store, so it can be opened like a file."""

    __slots__ = ("etag", "listed_stamp", "store")
    store: "Store"
    #: The size and the modification time, when the object was found.
    listed_stamp: tuple[int, int]
    #: The store's own checksum of the content, at that time.
    etag: str

    @classmethod
    def of(cls, store: "Store", metadata: Any) -> Self:
        path = cls(f"{store.root}/{metadata['path']}")
        # In whole seconds, because a listing may give a finer time than a HEAD request does.
        seconds = int(metadata["last_modified"].timestamp())
        path.store, path.listed_stamp = store, (metadata["size"], seconds)
        path.etag = (metadata["e_tag"] or "").strip('"')
        return path

    def is_folder_marker(self) -> bool:
        """Some tools write an empty object `name/`, which obstore lists without the slash."""
        return not self.listed_stamp[0] and not self.store.find(self)


class _Clients(NamedTuple):
    usual: S3Store | GCSStore
    #: For OSS, one whose writes only create.
    creating: S3Store | None = None
    raw: RawClient | None = None


class Store:
    """One bucket. Its methods take full URLs, and any thread may call them.

    A missing object raises FileNotFoundError. A folder is the objects whose URLs start with it.
    """

    def __init__(self, root: str, settings: ObjectStorage | None = None) -> None:
        """`root` is `scheme://bucket`. No request is made yet."""
        self.root = root
        self._scheme, _, self._bucket = root.partition("://")
        self._settings = settings or ObjectStorage()
        self.max_outage_secs = self._settings.max_outage_secs
        #: The key that the clients sign with, and the last one that the service has accepted.
        self._key = None if self._scheme == "gs" else self._find_key()
        self._accepted_key: AccessKey | None = None
        with self._translating_errors(root):
            self._clients = self._connect(self._key)

    def find(self, url: str) -> ObjectPath | None:
        """The object at exactly this URL, if there is one."""
        try:
            with self.request(url) as (client, key):
                return ObjectPath.of(self, client.head(key)) if key else None
        except FileNotFoundError:
            return None

    def objects(self, folder: str) -> list[ObjectPath]:
        """All objects under the folder, at any depth, including the markers of subfolders."""
        with self.request(folder) as (client, key):
            try:
                found = client.list(key).collect()
            except InvalidPathError:
                if not self._clients.raw:
                    raise
                found = list(self._clients.raw.list(key))
        return [ObjectPath.of(self, each) for each in found if each["path"] != key]

    def names(self, folder: str) -> list[str]:
        """The objects and folders that lie directly in the folder."""
        with self.request(folder) as (client, key):
            try:
                found = client.list_with_delimiter(key)
            except InvalidPathError:
                if not self._clients.raw:
                    raise
                paths = (each["path"] for each in self._clients.raw.list(key, "/"))
                return sorted({path.removeprefix(key).strip("/") for path in paths} - {""})
        keys = {*found["common_prefixes"], *(each["path"] for each in found["objects"])}
        return sorted(each.rpartition("/")[2] for each in keys - {key})

    def files(self, folder: str) -> list[str]:
        """The objects at any depth, relative to the folder."""
        start = f"{self.root}/{self._key_of(folder)}"
        found = (each for each in self.objects(folder) if not each.is_folder_marker())
        return [each.removeprefix(start).lstrip("/") for each in found]

    def read(self, url: str) -> bytes:
        """In one request, so that an object that is being replaced gives one whole version."""
        with self.request(url) as (client, key):
            return bytes(client.get(key).bytes())

    def open(self, url: str) -> Any:
        """A seekable binary file."""
        with self.request(url) as (client, key):
            return ObjectReader(client.head(key)["size"], partial(self.read_range, url))

    def read_range(self, url: str, start: int, length: int) -> memoryview:
        with self.request(url) as (client, key):
            block = memoryview(client.get_range(key, start=start, length=length))
        if len(block) < length:
            raise TransientError(f"{url!r} gave fewer bytes than were requested.")
        return block

    def download(self, url: str, path: Path) -> None:
        with self.request(url) as (client, key), open(path, "wb") as file:
            for chunk in client.get(key).stream():
                file.write(chunk)

    def write(self, url: str, file: IO[bytes]) -> None:
        """Uploads the file from its start. The object appears whole or not at all."""
        part_bytes = _part_bytes(file.seek(0, os.SEEK_END))
        file.seek(0)
        with self.request(url) as (client, key):
            client.put(key, file, chunk_size=part_bytes, max_concurrency=4)

    def create(self, url: str, content: bytes) -> bool:
        """Writes the object only if it does not exist, and returns whether it did."""
        with self.request(url) as (client, key):
            try:
                if oss_client := self._clients.creating:
                    oss_client.put(key, content)
                else:
                    client.put(key, content, mode="create")
            except (AlreadyExistsError, PreconditionError) as error:
                if _TRANSIENT.search(str(error)):
                    raise
                return False
        return True

    def rename(self, url: str, target: str) -> None:
        """Moves an object, or a folder's objects one at a time, within the bucket."""
        with self.request(url) as (client, key):
            if not (keys := self._keys_at(url)):
                raise FileNotFoundError
            for each in keys:
                moved = self._key_of(target) + each.removeprefix(key)
                if (size := client.head(each)["size"]) <= _MAX_COPY_BYTES:
                    client.copy(each, moved)
                else:
                    chunks = map(bytes, client.get(each).stream())
                    client.put(moved, chunks, chunk_size=_part_bytes(size))
                client.delete(each)

    def remove(self, url: str) -> None:
        """Deletes an object or a folder's objects, if there are any."""
        with self.request(url) as (client, _):
            for key in self._keys_at(url):
                client.delete(key)

    @contextmanager
    def request(self, url: str) -> Iterator[tuple[Any, str]]:
        """Gives obstore's client and the URL's key, and turns the client's errors into ours."""
        # The client's threads do not survive a fork, and a request would wait for them forever.
        if _first_user() != os.getpid():
            raise ConfigError(
                f"Cannot use {self.root} in a process that was forked after its parent had used "
                "object storage. Start the process with multiprocessing's 'spawn' method."
            )
        access_key = self._key and self._find_key(renew=True)
        with self._translating_errors(url):
            if access_key != self._key:
                self._clients, self._key = self._connect(access_key), access_key
            listed_key = url.removeprefix(f"{self.root}/")
            if isinstance(url, ObjectPath) and is_raw(listed_key) and self._clients.raw:
                yield self._clients.raw, listed_key
            else:
                yield self._clients.usual, self._key_of(url)
        self._accepted_key = access_key

    def _find_key(self, renew: bool = False) -> AccessKey:
        cloud, service = ALIBABA if self._scheme == "oss" else AWS, f"{self._scheme}://"
        return AccessKey.of(self._settings, cloud, service, f" in {_SETTINGS}", renew=renew)

    def _connect(self, key: AccessKey | None) -> _Clients:
        if key is None:
            return _Clients(_google_client(self._bucket))
        return _s3_clients(self._scheme, self._bucket, self._settings, key)

    def _key_of(self, url: str) -> str:
        return "/".join(filter(None, url.removeprefix(self.root).split("/")))

    def _keys_at(self, url: str) -> list[str]:
        if self.find(url):
            return [self._key_of(url)]
        return [self._key_of(f"{url}/{name}") for name in self.files(url)]

    @contextmanager
    def _translating_errors(self, url: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "There is no such object", url) from None
        except (BaseError, RawRequestError, ValueError) as error:
            text = self._key.hidden_in(str(error)) if self._key else str(error)
            raise self._error(url, text) from None

    def _error(self, url: str, text: str) -> SourceError:
        summary, _, details = text.partition("Debug source:")
        reason = re.sub(r"(?s)^.*Server returned non-2xx status code:|</Message>.*", "", summary)
        # The cause of a network failure, such as "Connection refused", is only in the details.
        causes = re.findall(r'(?:message|error): "(.*)"|kind: (Timeout)', details)[-1:]
        words = [*re.sub(r"<[^>]*>", " ", reason).split(), *(f"({a or b})" for a, b in causes)]
        problem = f"Cannot access {url!r}: {' '.join(words)[:400].rstrip('.')}."
        if "<Code>NoSuchBucket<" in summary:
            return SourceError(
                f"There is no bucket {self._bucket!r}. Check its name and the endpoint."
            )
        if "InvalidCertificate" in details:
            return SourceError(
                f"{problem} The server's certificate is not trusted. Set SSL_CERT_FILE to the "
                "certificate of the authority that signed it."
            )
        if _TRANSIENT.search(summary):
            return TransientError(problem)
        if "status code: 501" in summary:
            return SourceError(f"{problem} The server does not support this request. Upgrade it.")
        kind = DeniedError if "<Code>AccessDenied<" in summary else SourceError
        if not self._key:
            return kind(f"{problem} Check GOOGLE_APPLICATION_CREDENTIALS, and its permissions.")
        # The answer to a HEAD request has no code, so a key that has worked is presumed expired.
        has_worked = self._key.token and self._key == self._accepted_key
        is_refused = kind is not DeniedError and re.search("status code: 40[03]", summary)
        if (_EXPIRED.search(summary) or (has_worked and is_refused)) and not self._settings.akId:
            if self._key.role:
                self._key.role.discard_key()
            return TransientError(f"{problem} The key may have expired: check {self._key.origin}.")
        return kind(
            f"{problem} Check {self._key.origin}; that the key may list and read there, and write "
            f"if it is an output; and the endpoint and region in {_SETTINGS}."
        )


def _part_bytes(size: int) -> int:
    return max(_MIN_PART_BYTES, size // _MAX_PARTS)


def _s3_clients(scheme: str, bucket: str, settings: ObjectStorage, key: AccessKey) -> _Clients:
    """OSS is reached through its S3 interface, but has a header of its own for creating only."""
    is_oss = scheme == "oss"
    variables = ["OSS_ENDPOINT"] if is_oss else ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]
    endpoint = _setting(settings.endpoint, variables)
    if is_oss and not endpoint:
        raise ConfigError(
            f'oss:// needs {_SETTINGS}.endpoint, such as "oss-cn-hangzhou.aliyuncs.com", or '
            "OSS_ENDPOINT in the environment."
        )
    address = re.fullmatch(r"(?:(https?)://)?([\w.:\[\]-]*)/?", endpoint)
    if not address:
        raise ConfigError(f"{_SETTINGS}.endpoint must be a host's address, with no login or path.")
    if oss_host := re.match(r"(?:s3\.)?oss-([a-z0-9-]+?)(?:-internal)?\.", address[2]):
        region = settings.region or oss_host[1]
    else:
        region = _setting(settings.region, ["AWS_REGION", "AWS_DEFAULT_REGION"]) or "us-east-1"
    host = address[2] or f"s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
    # OSS accepts the bucket's name only as a part of the host's name.
    if in_host := is_oss or bool(oss_host):
        host = f"{bucket}.{host}"
    config: Any = {
        # Of obstore's two names for the endpoint, only this one overrides the environment.
        "aws_endpoint_url_s3": f"{address[1] or 'https'}://{host}",
        "region": region,
        "virtual_hosted_style_request": in_host,
        # OSS lacks S3's request for deleting many objects.
        "disable_bulk_delete": True,
    }
    credential: Any = {
        "access_key_id": key.access_id,
        "secret_access_key": key.secret,
        "token": key.token or None,
        "expires_at": None,
    }

    def client(headers: dict[str, str]) -> S3Store:
        # With a provider, obstore neither uses the environment's token nor asks a metadata service.
        return S3Store(
            bucket,
            config=config,
            credential_provider=lambda: credential,
            client_options=_CLIENT | {"default_headers": headers},
            retry_config=_FEW_RETRIES,
        )

    creating = client({"x-oss-forbid-overwrite": "true"}) if in_host else None
    bucket_url = config["aws_endpoint_url_s3"] + ("" if in_host else f"/{bucket}")
    return _Clients(client({}), creating, RawClient(bucket_url, region, key))


def _google_client(bucket: str) -> GCSStore:
    """Without a key file obstore asks the metadata service, so the user must have named that."""
    gcloud = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    login = os.path.join(gcloud, "application_default_credentials.json")
    key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or login
    options: Any = {"client_options": _CLIENT, "retry_config": _FEW_RETRIES}
    if os.path.isfile(key_file):
        return GCSStore(bucket, application_credentials=key_file, **options)
    if key_file == login and os.environ.get("GCE_METADATA_HOST"):
        return GCSStore(bucket, **options)
    raise ConfigError(
        f"gs:// needs credentials, and {key_file} does not exist. Set "
        "GOOGLE_APPLICATION_CREDENTIALS to a key file. To use the service account of a machine in "
        "Google Cloud instead, set GCE_METADATA_HOST=metadata.google.internal."
    )


@cache
def _first_user() -> int:
    """The id of the process that made the first request. A forked process inherits the answer."""
    return os.getpid()


def _setting(configured: str, variables: list[str]) -> str:
    """The config's value, or else that of the first of these environment variables that is set."""
    return next(filter(None, [configured, *map(os.environ.get, variables)]), "").strip()
