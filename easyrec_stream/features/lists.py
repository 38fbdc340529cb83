"""Detects whether sampled text cells hold lists, and which separator is between their items."""

import threading

import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.config.syntax import quoted
from easyrec_stream.errors import ConfigError
from easyrec_stream.features import cells
from easyrec_stream.features.feature import Feature

#: These characters are rarely part of a value.
_RELIABLE = "|\x01\x02\x03\x04\t"
#: These also occur inside values, such as "New York".
_AMBIGUOUS = ",; "
#: The separator for a list as Python and JSON write it.
BRACKETED = "[], '\""
#: The same for PostgreSQL's arrays and Python's sets.
_BRACED = "{}, '\""
#: A separator must occur in at least this fraction of the cells.
_MIN_FRACTION = 0.01
#: How many cells at the start of a read are inspected.
_INSPECTED_CELLS = 200


def list_separator(text: pa.Array) -> str | None:
    """A feature's `separator` for these cells; None if they are not lists."""
    text = text.filter(cells.lengths(text) > 0)
    if not len(text):
        return None
    if _all(text, r"(?s)^\[.*\]$"):
        # NumPy breaks a long list into lines.
        return BRACKETED + "\n" * pc.any(pc.match_substring(text, "\n")).as_py()
    if _all(text, r"^\{.*\}$"):
        return _BRACED
    for separator in _RELIABLE + _AMBIGUOUS:
        pieces = cells.split(text, separator)
        if (pieces.counts() > 1).mean() < _MIN_FRACTION:
            continue
        # Real items repeat across cells, are numbers, or come in long lists.
        recur = len(pc.unique(pieces.values)) < len(pc.unique(text))
        is_numeric = _all(pieces.values, r"^ ?[-+.:\de]+$")
        is_long = pieces.counts().mean() >= 3
        if separator == " ":
            # Unlike the words of a title, ids such as N873 all have a digit.
            is_long = pieces.counts().max() >= 3 and _all(pieces.values, r"\d")
        if separator in _RELIABLE or recur or is_numeric or is_long:
            spaced = separator != " " and pc.any(pc.starts_with(pieces.values, " ")).as_py()
            # Adding a space also splits items that contain one, but does so consistently.
            return separator + " " * spaced
    return None


def _all(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


def unused_separator(feature: Feature, text: pa.Array) -> str | None:
    """The separator in these cells, if the feature would treat each whole list as one id."""
    separator = feature.config.separator or "|"
    if feature.is_id_list and cells.split(text, separator).counts().max() > 1:
        return None
    found = list_separator(text) or ""
    # A sequence's separator matches as a whole, so it must not include the optional space.
    if feature.splitting.exact and found != " ":
        found = found.strip(" ")
    inner = feature.config.kv_separator + feature.config.seq_multi_sep
    return None if set(found) <= set(inner) else found


def example_list(text: pa.Array, separator: str) -> str:
    return text[int(cells.split(text, separator).counts().argmax())].as_py()[:40]


class DefaultSeparatorCheck:
    """Stops a read whose lists need a `separator` that the feature does not set. Thread-safe."""

    def __init__(self, feature: Feature) -> None:
        self._feature = feature
        self.field = feature.input_names[0]
        self._cells: list[str] = []
        self.is_done = False
        self._lock = threading.Lock()

    def see(self, table: pa.Table) -> None:
        if self.is_done:
            return
        with self._lock:
            text = cells.as_text(cells.column(table, self.field))
            self._cells += text.filter(cells.lengths(text) > 0)[:_INSPECTED_CELLS].to_pylist()
            if len(self._cells) < _INSPECTED_CELLS:
                return
            text = pa.array(self._cells, pa.string())
            found = unused_separator(self._feature, text)
            # Several words can be one name, and rows with brackets are rejected one by one.
            if found and found[0] not in " [{":
                raise ConfigError(
                    f"Feature {self._feature.name!r} holds lists such as "
                    f"{example_list(text, found)!r}, but has no separator, so each whole list "
                    f"would be one id. Set separator: {quoted(found)}. If each cell really is one "
                    'id, set separator: "|".'
                )
            self.is_done = True
