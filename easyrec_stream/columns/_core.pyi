"""The C extension, built from `c/`. Import it from `compiled`, which checks the build."""

from typing import Any

#: Of the sources that it was built from.
SOURCE_CRC: int

def pool_rows(
    tables: tuple[Any, ...], lookups: tuple[Any, ...], matrices: tuple[Any, ...], /
) -> None:
    """Fills `matrices` from float32 tables, each of which has a tuple of lookups.

    A lookup is (ids, offsets, weights or None, combiner, its matrix, its first column there).
    """

def merge_gradients(
    tables: tuple[Any, ...], lookups: tuple[Any, ...], gradients: tuple[Any, ...], /
) -> tuple[Any, Any, Any]:
    """From the matrices' gradients, or None: each table's count of rows, the rows, their values."""

def update_rows(
    tables: tuple[Any, ...],
    lookups: tuple[Any, ...],
    gradients: tuple[Any, ...],
    optimizers: tuple[Any, ...],
    /,
) -> None:
    """Merges the gradients and applies them. An optimizer is (rule, slots, seven numbers)."""

def use_huge_pages(array: Any, /) -> None:
    """Asks Linux to keep the array in huge pages, which makes random access cheaper. It may not."""

def fingerprint(text: bytes, /) -> int:
    """FarmHash's Fingerprint64."""

def bitmap_text(flags: Any, /) -> str:
    """Contiguous bools as bits, in a zlib stream that is not compressed, in base64."""

def mark_rows(done: Any, times: Any, rows: Any, first: int, newest: int, /) -> int:
    """Sets `done[rows - first]`, and returns the latest of `newest` and those rows' int64 times."""

def check(parts: tuple[Any, ...], batch: Any, /) -> tuple[dict[int, Any], dict[int, Any]]:
    """By the place of each part that some rows do not suit, a bool for each row.

    And by the place of each part with integer ids, two int32 for each row: how many ids it has,
    and how many of them are out of range.
    """

def decode(
    batch: Any,
    fields: tuple[Any, ...],
    cells: tuple[Any, ...] | None,
    schema: Any,
    parts: tuple[Any, ...] | None,
    /,
) -> tuple[Any, Any, Any, tuple[Any, ...], Any]:
    """The members of `typed.Typed`, with buffers in place of arrays. Parts read the fields."""

def gather(batches: tuple[Any, ...], rows: Any, schema: Any, /) -> Any:
    """A record batch of these rows, which are int64 and counted through all the batches."""

def find_lines(text: bytes, separator: bytes, /) -> tuple[Any, Any, bool]:
    """As int64, 0 and the place after each line feed; and as int32, each line's separators plus 1.

    The last result says whether the text has a quote, a carriage return or a zero byte.
    """

def longest_value(page: bytes, /) -> int | None:
    """Of values that each follow their 32-bit length; None if the bytes are not such."""

def read_reply(
    payload: Any, sequence_field: int, time_field: int, data_field: int, /
) -> tuple[Any, Any, Any, Any]:
    """A DataHub reply without its records; and as int64, their spans, sequences and times."""

def read_fields(
    pieces: tuple[tuple[Any, Any], ...], places: tuple[int, ...], schema: Any, /
) -> tuple[Any, Any]:
    """Binary columns from DataHub's `Data` messages, and the int64 places of malformed ones.

    A piece is a reply's bytes, and the start and end in them of each of some records.
    """

def encode_rows(parts: tuple[Any, ...], batch: Any, /) -> tuple[Any, Any, dict[int, Any]]:
    """The encoded rows' int64 starts and their bytes, and by part a bool for each malformed row."""

def slots(parts: tuple[Any, ...], /) -> bytes:
    """Where each part is in an encoded row, for `lay_out`, which trusts it."""

def lay_out(slots: bytes, chunks: tuple[Any, ...], rows: Any, /) -> tuple[Any, Any, Any]:
    """A batch's integers, floats and spans. Each row is an int64: its chunk << 40 | its start."""

def join_ids(
    integers: Any,
    spans: list[list[int]],
    row_counts: list[int],
    are_single: bytes,
    ids: tuple[int, int],
    lengths: tuple[int, int],
    /,
) -> None:
    """Fills `ids` and `lengths`, each the address and the count of some int64, which it trusts.

    `are_single` says of each span whether its feature has at most one id in a row.
    """

def draw(slots: Any, excluded: Any, count: int, tries: int, seed: int, /) -> Any:
    """int64 rows from an alias table whose ids are not excluded: `count`, or what `tries` gave."""

def gather_text(text: Any, offsets: Any, width: int, rows: Any, /) -> tuple[Any, Any]:
    """Of cells stored row after row, those of `rows`, column after column: offsets and bytes."""

def find_keys(keys: Any, links: Any, wanted: Any, rows: Any, /) -> None:
    """Fills the int64 `rows` with the row of each wanted key in an id map, or with -1."""

def link_rows(keys: Any, links: Any, /) -> None:
    """Fills `links` with the chains of all the keys."""

def open_map(arrays: tuple[Any, ...], fills: tuple[tuple[Any, Any], ...], /) -> object:
    """A map for the next two calls, which holds its arguments. `RowArrays.for_core` has those."""

def remove_rows(id_map: object, rows: Any, /) -> None:
    """Frees these rows of a map."""

def observe_keys(
    admitted: object,
    counted: object | None,
    filter_freq: int,
    step: int,
    expired_step: int,
    adds_some: bool,
    keys: Any,
    rows: Any,
    /,
) -> tuple[int, int, int, bool]:
    """Notes that the step has seen the keys, admits or counts new ones, and fills in their `rows`.

    First, the keys that have not been seen after `expired_step` are removed, unless it is negative.
    Returns how many admitted keys that were, how many keys needed a new row in each map, and
    whether all of those fit. If not, none is given a row, or with `adds_some`, those that fit are.
    """
