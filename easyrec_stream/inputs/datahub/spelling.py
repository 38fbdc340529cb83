"""One text for each value, whichever protocol and SDK it came by.

Batches carry typed values, while the other protocols carry text as its writer spelt it. An id
that is `1.0` one way and `1` the other would be hashed to two embeddings.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FLOATS = {"FLOAT": pa.float32(), "DOUBLE": pa.float64()}
# Column and input types for which every spelling parses to the same value anyway.
_SAFE = {("FLOAT", "FLOAT"), ("DOUBLE", "FLOAT"), ("DOUBLE", "DOUBLE")}
_TRUE = pa.array([b"true", b"True", b"TRUE", b"1"])
_FALSE = pa.array([b"false", b"False", b"FALSE", b"0"])


def spell(values: pa.Array, column_type: str, input_type: str) -> pa.Array:
    """Typed values as a binary array of text."""
    if column_type == "BOOLEAN":
        return pc.if_else(values, *_truth_words(input_type))
    if column_type in _FLOATS and (column_type, input_type) not in _SAFE:
        if column_type == "FLOAT":
            # By way of its shortest text, so that 0.1 does not turn into 0.10000000149.
            values = values.cast(pa.string()).cast(pa.float64())
        if input_type == "STRING":
            return _as_python_does(values).cast(pa.binary())
    return values if values.type == pa.binary() else values.cast(pa.string()).cast(pa.binary())


def respell(texts: pa.Array, column_type: str, input_type: str) -> pa.Array:
    """Text as `spell` would write its value. What is no such value stays, to be rejected."""
    if column_type == "BOOLEAN":
        true, false = _truth_words(input_type)
        others = pc.if_else(pc.is_in(texts, _FALSE), false, texts)
        return pc.if_else(pc.is_in(texts, _TRUE), true, others)
    if column_type not in _FLOATS or (column_type, input_type) in _SAFE:
        return texts
    try:
        return spell(texts.cast(pa.string()).cast(_FLOATS[column_type]), column_type, input_type)
    except pa.ArrowInvalid:
        if len(texts) == 1:
            return texts
        half = len(texts) // 2
        return pa.concat_arrays(
            [respell(part, column_type, input_type) for part in (texts[:half], texts[half:])]
        )


def _truth_words(input_type: str) -> tuple[bytes, bytes]:
    return (b"true", b"false") if input_type in ("STRING", "BOOL") else (b"1", b"0")


def _as_python_does(values: pa.Array) -> pa.Array:
    """`repr` of each, which is what pydatahub writes and shows."""
    texts = values.cast(pa.string())
    whole = pc.equal(values, pc.floor(values))
    texts = pc.if_else(whole, pc.binary_join_element_wise(texts, ".0", ""), texts)
    # Arrow and Python agree on the digits, but not on when and how to write an exponent.
    size = pc.abs(values)
    unusual = pc.or_(pc.greater_equal(size, 1e9), pc.and_(pc.less(size, 1e-4), pc.invert(whole)))
    mask = pa.array(np.asarray(unusual.fill_null(False)))
    if not mask.true_count:
        return texts
    return pc.replace_with_mask(texts, mask, pa.array(map(repr, values.filter(mask).to_pylist())))
