"""Files on a disk and in object storage: reading, atomic writing, locks and format versions.

Imports only `errors` and `protos`.
"""

# ruff: noqa: F401 - the other layers use these names as `storage.NAME`
from easyrec_stream.storage.access import private_opener
from easyrec_stream.storage.copies import LocalCopy, staging
from easyrec_stream.storage.documents import read_document, write_document
from easyrec_stream.storage.files import (
    append_bytes,
    commit_text,
    committed_text,
    create,
    exists,
    find_file,
    is_folder,
    list_folder,
    make_folder,
    read_bytes,
    read_text,
    real_path,
    remove,
    rename,
    replacing,
    sync,
    write_bytes,
    write_text,
)
from easyrec_stream.storage.locks import LockHeldError, lock, probe_lock
from easyrec_stream.storage.remote import check_scheme, local_path, use_settings
from easyrec_stream.storage.versions import check_version
