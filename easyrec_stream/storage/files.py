"""Files by path or URL. Local ones go through the OS, which can sync them; others use a `Store`.

Whatever the storage, a failure raises OSError.
"""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, TypeVar, cast

from easyrec_stream.storage.access import private_opener
from easyrec_stream.storage.fence import fence_around, newest_entry
from easyrec_stream.storage.object_reader import ObjectReader
from easyrec_stream.storage.remote import ask, check_scheme, local_path
from easyrec_stream.storage.store import Store

T = TypeVar("T")


def real_path(path: str) -> str:
    """One spelling for all the paths or URLs of a file."""
    if (local := local_path(path)) is not None:
        return os.path.realpath(local)
    scheme, _, rest = path.partition("://")
    return f"{scheme}://{os.path.normpath(rest)}"


def find_file(path: str) -> str | None:
    """The local path of a file, or the `ObjectPath` of an object. None if there is none."""
    if (local := local_path(path)) is not None:
        return local if os.path.isfile(local) else None
    return ask(path, lambda store: store.find(path))


def exists(path: str) -> bool:
    if (local := local_path(path)) is not None:
        return os.path.exists(local)
    return ask(path, lambda store: bool(store.find(path) or store.names(path)))


def is_folder(path: str) -> bool:
    """In object storage, a folder exists only while it holds something."""
    if (local := local_path(path)) is not None:
        return os.path.isdir(local)
    return bool(list_folder(path))


def make_folder(path: str) -> None:
    check_scheme(path)
    if (local := local_path(path)) is not None:
        os.makedirs(local, exist_ok=True)


def list_folder(path: str) -> list[str]:
    if (local := local_path(path)) is not None:
        return os.listdir(local)
    return ask(path, lambda store: store.names(path))


def read_text(path: str) -> str | None:
    """The file's text, or None if there is no such file."""
    content = read_bytes(path)
    if content is None:
        return None
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def read_bytes(path: str) -> bytes | None:
    try:
        if (local := local_path(path)) is not None:
            with open(local, "rb") as file:
                return file.read()
        return ask(path, lambda store: store.read(path))
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def reading(path: str) -> Iterator[IO[bytes]]:
    if (local := local_path(path)) is not None:
        with open(local, "rb") as file:
            yield file
        return
    if not (found := ask(path, lambda store: store.find(path))):
        raise FileNotFoundError(errno.ENOENT, "There is no such object", path)

    def read_range(start: int, length: int) -> memoryview:
        return ask(path, lambda store: store.read_range(path, start, length))

    yield cast(IO[bytes], ObjectReader(found.listed_stamp[0], read_range))


def write_text(path: str, text: str, *, private: bool = False) -> None:
    write_bytes(path, text.encode(), private=private)


def write_bytes(path: str, content: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(content)


@contextlib.contextmanager
def replacing(path: str, draft: str | None = None, *, private: bool = False) -> Iterator[IO[bytes]]:
    """A file that replaces `path` atomically and durably, unless the block raises.

    A local file is first written at `draft`, by default `<path>.tmp`, which suits a path with a
    single writer. `private` is for users' rows: other accounts get no access to a local file.
    """
    if (local := local_path(path)) is None:
        check_scheme(path)
        with tempfile.NamedTemporaryFile(prefix="easyrec-stream-") as staged:
            yield staged.file
            if not staged.file.closed:
                staged.flush()
            upload(staged.name, path)
        return
    draft = (draft or f"{path}.tmp").removeprefix("file://")
    try:
        with open(draft, "wb", opener=private_opener if private else None) as file:
            yield file
        sync(draft)
        os.replace(draft, local)
    finally:
        remove(draft)
    sync(os.path.dirname(local) or ".")


def upload(local: str, url: str) -> None:
    with open(local, "rb") as file:
        _change(url, lambda store: store.write(url, file))


def create(url: str, content: bytes) -> bool:
    """Writes the object only if it does not exist, and returns whether it did."""
    return _change(url, lambda store: store.create(url, content))


def commit_text(path: str, text: str) -> None:
    """Call this before writing a file that a replaced writer must not be able to change.

    Directly in a fenced folder, it puts the text in the journal, where `committed_text` finds it.
    The file itself is then only for other programs. Elsewhere it does nothing.
    """
    folder, name = os.path.split(path)
    if (fence := fence_around(folder)) and fence.folder == folder:
        fence.commit({name: text})


def committed_text(path: str) -> str | None:
    """What the journal of the file's folder holds for it, if anything."""
    folder, name = os.path.split(path)
    return newest_entry(folder).files.get(name) if local_path(path) is None else None


def append_bytes(path: str, content: bytes) -> None:
    """For small logs. A crash may leave a part of `content`. An object is rewritten whole."""
    if (local := local_path(path)) is None:
        write_bytes(path, (read_bytes(path) or b"") + content)
        return
    with open(local, "ab") as file:
        file.write(content)


def rename(old: str, new: str) -> None:
    """Moves a file or a folder. Only a local move is atomic."""
    if (local := local_path(old)) is not None:
        os.rename(local, new.removeprefix("file://"))
        return
    _change(old, lambda store: store.rename(old, new), removes=True)


def sync(path: str) -> None:
    """Makes a file, or a folder's list of names, survive a power cut."""
    if (local := local_path(path)) is None:
        return
    descriptor = os.open(local, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE mounts cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    """Removes a file or a folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if (local := local_path(path)) is not None:
            (shutil.rmtree if os.path.isdir(local) else os.remove)(local)
            return
        _change(path, lambda store: store.remove(path), removes=True)


def _change(url: str, request: Callable[[Store], T], removes: bool = False) -> T:
    """Makes a request that writes or deletes, unless a later writer has taken the folder."""
    fence = fence_around(url)

    def checked(store: Store) -> T:
        # Also before each retry, since an outage may have lasted until a successor started.
        if fence:
            fence.check()
        return request(store)

    result = ask(url, checked)
    if fence and removes:
        fence.forget(url)
    return result
