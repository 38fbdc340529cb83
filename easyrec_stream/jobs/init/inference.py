"""Decides from a sample of its values what a column is, and which feature suits it."""

import logging
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.values import convert
from easyrec_stream.features import cells
from easyrec_stream.features.lists import list_separator
from easyrec_stream.jobs.init.screening import Label, held_out_auc, suspected_leak, why_left_out
from easyrec_stream.jobs.init.values import CODE, ENTITY, Values

log = logging.getLogger(__name__)

_MOST_BUCKETS, _ROWS_A_BUCKET = 32, 50
_FEW_VALUES = 20
_LARGEST_TABLE = 1_000_000
#: Ids keep arriving if this share of the sample's last tenth has ids that were not seen before.
_NEW_SHARE = 0.02
_WEIGHT = r"[-+]?\d*\.?\d+([eE][-+]?\d+)?"


@dataclass(frozen=True)
class Column:
    name: str
    #: What the sample showed, or why it is left out.
    note: str
    #: The settings of its input field and of its feature. It has no feature if it is left out.
    input_field: dict[str, Any] = field(default_factory=lambda: {"input_type": "STRING"})
    feature: dict[str, Any] = field(default_factory=dict)
    keeps_growing: bool = False

    def unsure(self, doubt: str) -> "Column":
        return replace(self, note=f"{self.note}. Unsure: {doubt}") if doubt else self


def infer(values: Values, label: Label, keep: bool) -> Column:
    separator = values.declared.separator
    if values.numbers is None and not separator:
        # Hive writes a map of one entry without its outer separator.
        is_map = values.all(rf"^([^\x02\x03]+\x03{_WEIGHT}(\x02|$))+$")
        separator = "\x02" if is_map else list_separator(values.text) or ""
    if not keep and (why := why_left_out(values, bool(separator), label)):
        return Column(values.name, why)
    column = (_list(values, separator) if separator else _scalar(values, label)).unsure(
        values.doubt
    )
    if not keep and column.feature and (sign := suspected_leak(values, label)):
        doubt = f"{sign}. Remove it if it is known only after the label"
        log.warning("%s may leak the label: %s.", values.name, doubt)
        return column.unsure(doubt)
    return column


def _scalar(values: Values, label: Label) -> Column:
    """Decides whether a column of numbers holds ids or quantities."""
    numbers, kind = values.numbers, values.declared.kind
    if numbers is None or kind == "id":
        return _id(values)
    if kind == "number" or not values.is_whole:
        doubt = "the source has these numbers as text" if kind == "text" else ""
        return _number(values.name, numbers).unsure(doubt)
    if kind == "text" or values.is_named(ENTITY, CODE) or values.share(r"^(0\d|\d{16})"):
        return _id(values)
    if values.codes.max() < _FEW_VALUES:
        is_code = values.all(r"(?i)^(true|false)$") or values.share(r"^\d{4}")
        return _id(values) if is_code else _number(values.name, numbers)
    # Neighbouring ids have nothing in common, so each says more than its range does.
    ranges = np.digitize(np.nan_to_num(numbers), _boundaries(numbers))
    by_id, by_range = (held_out_auc(each, label.positive) for each in (values.codes, ranges))
    margin = max(0.02, 2 / math.sqrt(len(numbers)))
    if by_id > max(by_range, 0.5) + margin:
        return _id(values).unsure("taken for ids, which predict the label better than ranges do")
    doubt = "if these are ids, make it an IdFeature" if by_range < by_id + margin else ""
    return _number(values.name, numbers).unsure(doubt)


def _id(values: Values) -> Column:
    filled, input_field = values.filled, {"input_type": "STRING"}
    has_gaps = len(filled) < len(values.text)
    integers, unfit = convert(filled, pa.int64())
    if values.is_whole and (unfit is None or not unfit.any()):
        is_plain = values.all(r"^(0|-?[1-9]\d*)$") and not (has_gaps or values.declared.kind)
        # pandas writes 22.0 and NumPy 2.2e+01, which a STRING field rejects.
        if is_plain or values.share(r"\.|^ "):
            input_field = {"input_type": "INT64"}
            if has_gaps:
                input_field["default_val"] = str(min(pc.min(integers).as_py(), 0) - 1)
    column = Column(values.name, "", input_field, {"feature_type": "IdFeature"})
    return _hashed(column, filled, len(filled) / len(values.text))


def _number(name: str, numbers: np.ndarray) -> Column:
    low, high, empty = np.nanmin(numbers), np.nanmax(numbers), np.isnan(numbers).mean()
    note, edges = f"from {low:g} to {high:g}", _boundaries(numbers)
    input_field = {"input_type": "FLOAT"}
    if empty:
        # Far enough below the values that it has a bucket of its own.
        floor = -_rounded_up(max(-2 * low, 1))
        input_field["default_val"], edges = f"{2 * floor:g}", [floor, *edges]
        note += f"; {100 * empty:.2g}% empty, which default_val gives a bucket of its own"
    return Column(name, note, input_field, {"feature_type": "RawFeature", "boundaries": edges})


def _list(values: Values, separator: str) -> Column:
    pieces, declared = cells.split(values.text, separator), values.declared
    items, lengths = Values(values.name, pieces.values), pieces.counts()
    if not len(items.text):
        return Column(values.name, "its lists are always empty")
    numbers = cells.floats(items.text, np.float64)
    is_numeric = np.isfinite(numbers).all() and declared.kind in ("", "number")
    if declared.separator:
        # A null keeps its place in a vector.
        lengths = cells.split_exact(values.text, separator).counts() * (lengths > 0)
    width, has_points = int(lengths.max()), items.share(r"\.") > 0
    is_even = is_numeric and len(np.unique(lengths[lengths > 0])) == 1
    # Ids would not repeat in every list, as the 0 and 1 of a multi-hot vector do.
    if is_even and (declared.kind == "number" or has_points or items.codes.max() + 1 < width):
        low, high = (float(f"{each:.4g}") for each in (numbers.min(), numbers.max()))
        feature = {"feature_type": "RawFeature", "separator": separator, "raw_input_dim": width}
        feature |= {"min_val": low, "max_val": high} if high > low else {}
        return Column(values.name, f"vectors, scaled from {low:g} to {high:g}", feature=feature)
    if is_numeric and has_points:
        return Column(values.name, "it holds lists of decimals that differ in length")
    feature = {"feature_type": "TagFeature", "separator": separator, "combiner": "mean"}
    note, ids = f"lists of up to {width:,}; ", items.text
    doubt = "if these are vectors, make it a RawFeature with raw_input_dim" if is_even else ""
    if mark := declared.kv_separator or _weight_mark(items):
        tags = pc.list_element(pc.split_pattern(ids, mark), 0)
        is_sure = declared.kv_separator or mark == "\x03" or items.share(r"\.\d+$")
        # Whole numbers may also be the ids of a few fields, as in brand:17.
        if is_sure or len(pc.unique(tags)) > _FEW_VALUES:
            feature["kv_separator"], note, ids = mark, f"weighted {note}", tags
        if not is_sure:
            doubt = f"kv_separator belongs here only if the numbers after {mark!r} are weights"
    column = Column(values.name, note, feature=feature)
    return _hashed(column, ids, (lengths > 0).mean()).unsure(doubt)


def _weight_mark(items: Values) -> str:
    return next((mark for mark in ":=\x03" if items.all(f"^[^{mark}]+{mark}{_WEIGHT}$")), "")


def _hashed(column: Column, ids: pa.Array, filled_share: float) -> Column:
    """Adds a `hash_bucket_size` that is large enough for few ids to collide."""
    codes = Values(column.name, ids).codes
    counts, late = np.bincount(codes), len(codes) // 10
    # Where many ids occur once, many more are still to come.
    room = 100 if (counts == 1).sum() > 0.1 * len(ids) else 20
    size = min(_rounded_up(max(len(counts) * room, 1000)), _LARGEST_TABLE)
    note = f"{column.note}{len(counts):,} distinct values"
    note += f"; {1 - filled_share:.0%} empty" if filled_share < 0.995 else ""
    new = (codes[-late:] > codes[:-late].max()).mean() if late else 0
    grows = new > _NEW_SHARE and len(counts) > _FEW_VALUES
    note += f"; new ids keep arriving, {new:.0%} of the last tenth" if grows else ""
    feature = column.feature | {"hash_bucket_size": size}
    return replace(column, note=note, feature=feature, keeps_growing=grows)


def _boundaries(numbers: np.ndarray) -> list[float]:
    """Quantiles, because an outlier would distort a min-max scale."""
    known = numbers[~np.isnan(numbers)]
    edges = np.unique(known)[1:]
    if len(edges) > _FEW_VALUES:
        count = min(max(len(known) // _ROWS_A_BUCKET, 4), _MOST_BUCKETS)
        # The second smallest value sets the smallest apart, which often stands for "none".
        quantiles = np.quantile(known, np.arange(1, count) / count, method="higher")
        edges = np.append(edges[0], quantiles)
    digits = min(3 + math.ceil(math.log10(1 + np.abs(known).max() / (np.ptp(known) or 1))), 7)
    rounded = {float(f"{edge:.{digits}g}") for edge in edges}
    return sorted(edge for edge in rounded if edge > known.min()) or [float(known.max())]


def _rounded_up(number: float) -> int:
    """To 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10(number))
    return int(next(step * power for step in (1, 2, 5, 10) if step * power >= number))
