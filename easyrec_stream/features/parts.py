"""Each feature and label as a `Part`: the settings from which the compiled core encodes it."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from easyrec_stream.columns.compiled import core
from easyrec_stream.config.imports import path_parts
from easyrec_stream.features import kinds, settings
from easyrec_stream.features.feature import KEY_COUNT, Feature
from easyrec_stream.features.numpy_equivalents import numpy_equivalent
from easyrec_stream.protos.dataset_pb2 import DatasetConfig

# A cross has an id for each combination of pieces, so one small record could exhaust memory.
MAX_COMBINATIONS = 100_000

_NO_LIMIT = 2**63 - 1
# These and `PartKind` follow the enums of columns/c/parts.h, as does settings.POOLERS.
_ID_SOURCES = {
    "hash_bucket_size": 0,
    "ev_params": 0,
    "vocab_list": 1,
    "vocab_file": 1,
    "num_buckets": 2,
}
_FUNCTIONS = ("", "abs", "exp", "expm1", "log", "log1p", "reciprocal", "rsqrt", "sqrt", "square")


class PartKind(IntEnum):
    ID = 0
    TAGS = 1
    SEQUENCE = 2
    LOOKUP = 3
    CROSS = 4
    JOIN = 5
    NUMBERS = 6
    BUCKETS = 7
    NUMBER_STEPS = 8
    BUCKET_STEPS = 9


class Part(NamedTuple):
    kind: PartKind
    #: For each input, the index of its column and the separator that splits its cells.
    inputs: tuple[tuple[int, bytes], ...]
    #: The separator that splits a piece further, or that joins the pieces of a cross.
    inner: bytes = b""
    #: The number of rows in its embedding table.
    size: int = 1
    #: The length of a vector.
    width: int = 1
    #: The maximum number of steps, lookup matches or combinations in a row.
    limit: int = _NO_LIMIT
    id_source: int = 0
    word_hashes: bytes = b""
    word_rows: bytes = b""
    precision: int = -1
    pooler: int = 0
    boundaries: bytes = b""
    #: A number becomes `function((number - low) / span)`.
    low: float = 0.0
    span: float = 1.0
    function: int = 0

    @property
    def has_ids(self) -> bool:
        return self.kind not in (PartKind.NUMBERS, PartKind.NUMBER_STEPS)

    @property
    def has_weights(self) -> bool:
        return self.kind == PartKind.TAGS and (bool(self.inner) or len(self.inputs) > 1)

    @property
    def has_steps(self) -> bool:
        return self.kind in (PartKind.SEQUENCE, PartKind.BUCKET_STEPS)

    @property
    def row_width(self) -> int:
        """How many numbers a row has, for a part without ids."""
        if self.kind == PartKind.NUMBER_STEPS:
            return self.width * self.limit
        return self.width * len(self.inputs) or 1


def feature_part(feature: Feature, column_of: Callable[[str], int]) -> Part:
    """For a categorical or dense feature. `column_of` returns the index of an input's column."""
    part = parsing_part(feature, column_of)
    if not feature.has_vocabulary:
        return part._replace(size=feature.table_rows())
    words = feature.read_vocabulary()
    hashes, rows = hashed_words(words)
    return part._replace(size=len(words), word_hashes=hashes.tobytes(), word_rows=rows.tobytes())


def parsing_part(feature: Feature, column_of: Callable[[str], int]) -> Part:
    """The part without its table, which is enough to check rows."""
    config, steps = feature.config, feature.max_steps or _NO_LIMIT
    part = Part(
        PartKind.ID,
        tuple((column_of(name), config.separator.encode()) for name in feature.input_names),
        id_source=_ID_SOURCES[feature.id_source or "hash_bucket_size"],
        precision=config.precision,
    )
    match feature:
        case kinds.IdFeature():
            return part
        case kinds.TagFeature():
            return part._replace(kind=PartKind.TAGS, inner=config.kv_separator.encode())
        case kinds.IdSequence():
            inner = config.seq_multi_sep.encode()
            return part._replace(kind=PartKind.SEQUENCE, inner=inner, limit=steps)
        case kinds.LookupFeature():
            inner, limit = config.kv_separator.encode(), config.lookup_max_sel_elem_num
            return part._replace(kind=PartKind.LOOKUP, inner=inner, limit=limit)
        case kinds.ComboFeature():
            return _combo_part(feature, part)
        case kinds.RawFeature():
            kind = PartKind.NUMBERS if feature.is_dense else PartKind.BUCKETS
            pooler = settings.POOLERS.index(config.combiner) if config.seq_multi_sep else 0
            return _raw_part(feature, kind, part.inputs)._replace(pooler=pooler)
        case kinds.NumberSequence():
            kind = PartKind.NUMBER_STEPS if feature.is_dense else PartKind.BUCKET_STEPS
            return _raw_part(feature, kind, part.inputs)._replace(limit=steps)
        case kinds.PassThroughFeature():
            return numbers_part(*map(column_of, feature.input_names))
    raise NotImplementedError(f"The compiled core cannot encode {type(feature).__name__}.")


def numbers_part(*columns: int) -> Part:
    """One number from each of these columns, unchanged. Without any, one that is computed later."""
    return Part(PartKind.NUMBERS, tuple((column, b"") for column in columns))


def label_part(label: settings.LabelSpec, column: int) -> Part:
    is_text = label.field.input_type == DatasetConfig.STRING
    return Part(
        PartKind.NUMBERS,
        ((column, (label.separator or "|").encode()),),
        width=label.width if is_text else 1,
        function=_function(label.field.user_define_fn),
    )


def _function(path: str) -> int:
    return _FUNCTIONS.index(path_parts(path)[-1]) if numpy_equivalent(path) else 0


def _raw_part(feature: Feature, kind: PartKind, inputs: tuple[tuple[int, bytes], ...]) -> Part:
    low, span = feature.scale or (0.0, 1.0)
    return Part(
        kind,
        inputs,
        inner=feature.config.seq_multi_sep.encode(),
        width=feature.config.raw_input_dim,
        boundaries=np.array(feature.boundaries, np.float32).tobytes(),
        low=low,
        span=span,
        function=_function(feature.config.normalizer_fn),
    )


def _combo_part(feature: kinds.ComboFeature, part: Part) -> Part:
    columns = [column for column, _ in part.inputs]
    inputs = tuple(zip(columns, map(str.encode, feature.separators), strict=True))
    if sum(map(bool, feature.separators)) > 1:
        part = part._replace(limit=MAX_COMBINATIONS)
    if joiner := feature.config.combo_join_sep:
        return part._replace(kind=PartKind.JOIN, inputs=inputs, inner=joiner.encode())
    # TensorFlow's cross takes the split inputs first.
    inputs = tuple(sorted(inputs, key=lambda each: not each[1]))
    return part._replace(kind=PartKind.CROSS, inputs=inputs)


def hashed_words(words: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """A vocabulary for binary search: its 63-bit hashes in ascending order, and the row of each."""
    hashes = np.array([core.fingerprint(word) % KEY_COUNT for word in words], np.int64)
    hashes, rows = np.unique(hashes, return_index=True)
    return hashes, rows.astype(np.int64)
