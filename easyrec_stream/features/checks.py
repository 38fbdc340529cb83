"""Finds the rows that would crash a TensorFlow op or feed it NaN, so that they can be rejected."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, one_batch, text_buffers, to_bools
from easyrec_stream.columns.compiled import core
from easyrec_stream.columns.values import LOST_DIGITS, lost_digits
from easyrec_stream.config.fields import expand_names, fields_as_written
from easyrec_stream.features import cells, kinds, settings
from easyrec_stream.features.feature import Feature, Fields
from easyrec_stream.features.formula import evaluate_table
from easyrec_stream.features.kinds import resolve_features
from easyrec_stream.features.lists import DefaultSeparatorCheck
from easyrec_stream.features.numpy_equivalents import numpy_equivalent
from easyrec_stream.features.parts import Part, feature_part, numbers_part, parsing_part
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

_NOT_FINITE = "not a finite number"
_NOT_BINARY = "label is not from 0 to 1, as the loss_type needs"
_SEVERAL_STEPS = "several steps, but no sequence_length"
_GAP = "empty value in a vector (if it is meant, set data_config.text_as_written)"
_LARGE = 2.0**64
_OUT_OF_RANGE = (
    "are negative or not below its num_buckets, so the model would treat them all as id 0. Raise "
    "num_buckets, use hash_bucket_size instead, or drop those rows with a filter."
)
_UNKNOWN = (
    "are not in its vocabulary, so the model would treat them all as its first word. Check that "
    "the vocabulary is for this field and spells its words alike, or use hash_bucket_size or "
    "ev_params instead."
)
_PAST_LOOKUP_LIMIT = (
    "would be dropped, because a row keeps only its first 10 matches. Set lookup_max_sel_elem_num "
    "to the number that you want."
)


class IdLimit(NamedTuple):
    """One way in which a feature can lose ids. They are counted, and too many stop training."""

    #: What a position counts them under.
    name: str
    field: str
    #: The largest share of the ids that may be lost.
    max_share: float
    #: What happens to them and how to prevent it, to end a sentence about them.
    problem: str


@dataclass(frozen=True)
class ValueCheck:
    """One reason to reject a row, and the field that is reported."""

    field: str
    reason: str
    #: A function that flags the failing rows, or a part whose malformed rows the core flags.
    test: Callable[[pa.Table], Bools] | Part
    #: A number of smaller magnitude cannot fail, so a column of those is not checked.
    safe_below: float = 0.0
    #: The limit against which the part also counts ids, if any.
    limit: IdLimit | None = None


class IdCounts(NamedTuple):
    """For each row, how many ids a feature has, and how many of them it loses."""

    ids: np.ndarray
    beyond: np.ndarray


class Checked(NamedTuple):
    #: Each check that failed, with the rows that failed it.
    failing: list[tuple[ValueCheck, Bools]]
    id_counts: dict[IdLimit, IdCounts]


class ValueChecks:
    """The checks for a config whose features have been validated. Thread-safe."""

    def __init__(self, config: EasyRecConfig, mode: str) -> None:
        data = config.data_config
        fields = settings.fields_by_name(data)
        groups = config.model_config.feature_groups
        modelled = set(expand_names(name for group in groups for name in group.feature_names))
        self._places: dict[str, int] = {}
        self._checks: list[ValueCheck] = []
        features, as_written = resolve_features(config), fields_as_written(data)
        self._separator_checks = [
            DefaultSeparatorCheck(feature)
            for feature in features
            if feature.is_id_list and not feature.config.HasField("separator")
        ]
        if mode != "predict":
            self._checks += _label_checks(data, fields, settings.binary_labels(config))
        for feature in features:
            self._checks += _feature_checks(feature, self._place, as_written, modelled, mode)
        #: The fields whose columns `run` needs.
        self.fields = {*self._places, *(check.field for check in self._checks)}

    def run(self, table: pa.Table, is_below: Callable[[str, float], bool] | None = None) -> Checked:
        """Checks a typed table with defaults applied.

        `is_below` says whether a field is known to hold only numbers of less than a magnitude.
        """
        checks = [c for c in self._checks if not (is_below and is_below(c.field, c.safe_below))]
        parts = {at: c.test for at, c in enumerate(checks) if isinstance(c.test, Part)}
        failed: dict[int, Bools] = {}
        id_counts = {}
        if parts:
            batch = one_batch(table.select(list(self._places)))
            found, counts = core.check(tuple(parts.values()), batch)
            places = list(parts)
            for at, pairs in counts.items():
                if limit := checks[places[at]].limit:
                    numbers = np.frombuffer(pairs, np.int32)
                    id_counts[limit] = IdCounts(numbers[::2], numbers[1::2])
            failed = {places[at]: np.frombuffer(rows, np.bool_) for at, rows in found.items()}
        with np.errstate(all="ignore"):
            for at, check in enumerate(checks if table.num_rows else ()):
                if not isinstance(check.test, Part) and (rows := check.test(table)).any():
                    failed[at] = rows
        return Checked([(checks[at], failed[at]) for at in sorted(failed)], id_counts)

    def fields_to_inspect(self) -> set[str]:
        """The fields whose columns `require_separators` still needs."""
        return {check.field for check in self._separator_checks if not check.is_done}

    def require_separators(self, table: pa.Table) -> None:
        """Raises if the first rows show that a feature needs a `separator`."""
        for check in self._separator_checks:
            check.see(table)

    def _place(self, name: str) -> int:
        return self._places.setdefault(name, len(self._places))


def _on_field(name: str, reason: str, flags: Callable[[pa.Array], np.ndarray]) -> ValueCheck:
    return ValueCheck(name, reason, lambda table: flags(cells.column(table, name)))


def _not_finite(values: pa.Array) -> np.ndarray:
    return ~np.isfinite(cells.floats(values, np.float64))


def _label_checks(data: DatasetConfig, fields: Fields, binary: set[str]) -> Iterator[ValueCheck]:
    for label in settings.labels(data):
        field, name = label.field, label.field.input_name
        function = numpy_equivalent(field.user_define_fn)
        if field.user_define_fn and not function:
            continue  # Only the user's function knows which cells it can read.
        if field.input_type == DatasetConfig.STRING:
            yield _on_field(name, "missing label", lambda text: cells.lengths(text) == 0)
        if label.width > 1:
            yield _on_field(name, "malformed vector label", partial(_bad_vector_label, label))
        elif function or field.input_type in (DatasetConfig.STRING, DatasetConfig.DOUBLE):
            yield _on_field(name, "label is not a finite number", partial(_bad_label, label))
        if name in binary and label.width == 1:
            yield _on_field(name, _NOT_BINARY, partial(_not_binary, label))
    weight = fields.get(data.sample_weight)
    if weight and weight.input_type in (DatasetConfig.STRING, DatasetConfig.DOUBLE):
        if weight.input_type == DatasetConfig.STRING:
            yield _on_field(weight.input_name, "missing weight", lambda t: cells.lengths(t) == 0)
        yield _on_field(weight.input_name, "weight is negative or not finite", _bad_weight)


def _bad_label(label: settings.LabelSpec, values: pa.Array) -> np.ndarray:
    numbers = cells.floats(values)
    function = numpy_equivalent(label.field.user_define_fn)
    if function is np.square and pa.types.is_integer(values.type):
        # The square keeps the label's type, and would wrap around.
        largest = math.isqrt(2 ** (values.type.bit_width - 1) - 1)
        return np.abs(cells.floats(values, np.float64)) > largest
    return ~(np.isfinite(numbers) & np.isfinite(function(numbers) if function else numbers))


def _not_binary(label: settings.LabelSpec, values: pa.Array) -> np.ndarray:
    numbers = cells.floats(values)
    if function := numpy_equivalent(label.field.user_define_fn):
        numbers = function(numbers)
    return (numbers < 0) | (numbers > 1)


def _bad_vector_label(label: settings.LabelSpec, text: pa.Array) -> np.ndarray:
    pieces = cells.split(text, label.separator)
    return (pieces.counts() != label.width) | pieces.any(_bad_label(label, pieces.values))


def _bad_weight(values: pa.Array) -> np.ndarray:
    numbers = cells.floats(values)
    return ~np.isfinite(numbers) | (numbers < 0)


def _feature_checks(
    feature: Feature,
    place: Callable[[str], int],
    as_written: set[str],
    modelled: set[str],
    mode: str,
) -> Iterator[ValueCheck]:
    """`modelled` has the features in groups, `as_written` the fields in text_as_written."""
    config, names, first = feature.config, feature.input_names, feature.input_names[0]
    floats = [each.input_name for each in feature.fields if each.input_type in settings.FLOAT_TYPES]
    part = partial(parsing_part, feature, place)

    # Only training limits unknown words, so no other mode needs to load the vocabulary.
    counts_ids = feature.has_integer_ids or (feature.has_vocabulary and mode == "train")

    def of_ids(field: str, reason: str) -> ValueCheck:
        checked, limit = feature_part(feature, place) if counts_ids else part(), None
        if feature.has_integer_ids:
            limit = IdLimit(feature.name, field, 0.5, _OUT_OF_RANGE)
        elif counts_ids:
            # A vocabulary of only the frequent words may well lack most of what it is asked for.
            limit = IdLimit(feature.name, field, 0.9, _UNKNOWN)
        if isinstance(feature, kinds.TagFeature):
            checked = checked._replace(inputs=checked.inputs[:1])
        return ValueCheck(field, reason, checked, limit=limit)

    match feature:
        case kinds.IdFeature():
            if counts_ids:
                yield of_ids(first, "not an integer")
            # The config asks for a float field's own rounding, but no float type holds these ids.
            for name in floats:
                yield _on_field(name, LOST_DIGITS, lambda ids: lost_digits(ids.cast(pa.float64())))
        case kinds.RawFeature() if config.raw_input_dim == 1 and not config.seq_multi_sep:
            yield ValueCheck(first, _NOT_FINITE, part(), _safe_below(part()))
        case kinds.RawFeature():
            yield ValueCheck(first, "malformed vector", part())
            # A run of spaces, or of different separators, is padding and not a missing value.
            is_one_character = len(config.separator) == 1 and config.separator != " "
            if is_one_character and not config.seq_multi_sep and first not in as_written:
                yield _on_field(first, _GAP, partial(_has_gap, feature))
        case kinds.TagFeature():
            if counts_ids or config.kv_separator:
                yield of_ids(first, "malformed tags")
            if len(names) > 1:
                yield ValueCheck(names[1], "malformed tag weights", part())
        case kinds.IdSequence() if counts_ids:
            yield of_ids(first, "malformed sequence")
        case kinds.NumberSequence():
            yield ValueCheck(first, "malformed sequence", part())
            # The default sequence_length of 1 would drop all the other steps.
            has_length = config.HasField("sequence_length") or config.max_seq_len == 1
            if feature.is_dense and not has_length:
                several_steps = partial(_has_several_steps, config.separator)
                yield _on_field(first, _SEVERAL_STEPS, several_steps)
        case kinds.LookupFeature():
            if counts_ids:
                yield of_ids(names[1], "malformed map")
            # A limit that the config sets is meant, however many matches it drops.
            max_share = 1 if config.HasField("lookup_max_sel_elem_num") else 0.5
            limit = IdLimit(f"{feature.name} (matches)", names[1], max_share, _PAST_LOOKUP_LIMIT)
            yield ValueCheck(names[1], "malformed map", part()._replace(id_source=0), limit=limit)
        case kinds.ComboFeature() if sum(map(bool, feature.separators)) > 1:
            yield ValueCheck(first, "too many combinations", part())
        case kinds.ExprFeature():
            for name in names:
                yield _on_field(name, _NOT_FINITE, _not_finite)
            yield ValueCheck(first, "expression is not finite", partial(_bad_result, feature))
        case kinds.PassThroughFeature() if feature.name in modelled:
            for name in floats:
                yield ValueCheck(name, _NOT_FINITE, numbers_part(place(name)), _LARGE)


def _has_gap(feature: Feature, values: pa.Array) -> np.ndarray:
    """Empty pieces are skipped, so in a short vector the later numbers may be out of place."""
    text, separator = cells.as_text(values), feature.config.separator
    gaps = to_bools(pc.starts_with(text, separator))
    if (2 * separator).encode() in text_buffers(text)[1].tobytes():
        gaps |= to_bools(pc.match_substring(pc.utf8_rtrim(text, separator), 2 * separator))
    if not gaps.any():
        return gaps
    counts = cells.split(text, separator).counts()
    return gaps & (counts > 0) & (counts < feature.config.raw_input_dim)


def _has_several_steps(separator: str, text: pa.Array) -> np.ndarray:
    return cells.split_exact(text, separator).counts() > 1


def _safe_below(part: Part) -> float:
    """A magnitude below which no number fails, or 0. Scaling is monotonic, so the ends decide."""
    extremes = pa.array([-_LARGE, _LARGE])
    fails = part.function or core.check((part._replace(inputs=((0, b""),)),), extremes)[0]
    return 0.0 if fails else _LARGE


def _bad_result(feature: kinds.ExprFeature, table: pa.Table) -> np.ndarray:
    return ~np.isfinite(evaluate_table(feature.formula, feature.input_names, table))
