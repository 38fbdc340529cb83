"""What differs between two model specs, and what of a feature's weights can be carried over."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config.messages import is_repeated, walk
from easyrec_stream.errors import TrainingError, first_few
from easyrec_stream.features import settings
from easyrec_stream.logs import printable
from easyrec_stream.run.model_spec import ModelSpec

log = logging.getLogger(__name__)

#: The settings that decide which row of a feature's table a value selects.
ROW_SETTINGS = ["hash_bucket_size", "num_buckets", "boundaries", "vocab_file", "vocab_list"]
ROW_SETTINGS += ["ev_params"]
#: The settings that keep those rows, but change the feature's vector in a deep group.
VECTOR_SETTINGS = ["embedding_dim", "sequence_combiner"]
#: The settings that change scores but keep the weights. Any other reinitializes the feature.
MILD_SETTINGS = ["embedding_name", "combiner", "max_seq_len", "lookup_max_sel_elem_num"]
MILD_SETTINGS += ["separator", "kv_separator", "seq_multi_sep", "combo_input_seps"]

_MAX_SHOWN = 50
_REINITIALIZED = "reinitializes it, with no effect on the score at first"
_KEPT = "keeps the weights, but scores change until they have adapted"
_LAYERS = "reinitializes the changed layers, and those above them that have no other input"
_BY_NAME = "accepts it, and keeps each variable whose name and shape are the same"


class ChangedModelError(TrainingError):
    """A checkpoint's weights do not fit the config, or mean something else under it."""


class Change(NamedTuple):
    what: str
    #: What migrating does about it.
    action: str


class Rows(NamedTuple):
    """For each new row of an array, the old row that it takes, or -1."""

    source: np.ndarray
    old_count: int

    def equals(self, other: "Rows") -> bool:
        return np.array_equal(self.source, other.source)


class Comparison:
    """A checkpoint's model spec, which may be unknown, compared with the config's."""

    def __init__(self, checkpoint: Checkpoint, new: ModelSpec) -> None:
        self.checkpoint, self.new = checkpoint, new
        self.old = old = ModelSpec.of_checkpoint(checkpoint, new.own_model)
        #: Whether we know the layout of both models, and so can match weights by feature.
        self.by_spec = bool(old and not (old.own_model or new.own_model))
        self.changes = list(_changes(old, new)) if old else []
        if not self.by_spec:
            self.changes = [Change(change.what, _BY_NAME) for change in self.changes]
        if not old:
            log.warning(
                "There is no record of the features that %s was trained with, so they are assumed "
                "to be those of the config.",
                checkpoint,
            )

    def require_same(self, command: str = "train") -> None:
        if not self.changes:
            return
        changes = [printable(f"{each.what}: --migrate {each.action}.") for each in self.changes]
        lines = [
            f"The config describes a different model from the one in {self.checkpoint}:",
            first_few(changes, _MAX_SHOWN, "\n  "),
            f"Undo that, or carry the weights over with 'easyrec-stream {command} --migrate' "
            "(in Python, migrate=True).",
        ]
        raise ChangedModelError("\n  ".join(lines))


def carried_rows(old: ModelSpec, new: ModelSpec, name: str, wide: bool = False) -> Rows | None:
    """The rows of a feature's table or numbers; None if the feature is new or reinitialized."""
    if name not in old.features or _is_reinitialized(old, new, name):
        return None
    before, after = old.features[name], new.features[name]
    if after.ev_params:
        # A dynamic table takes the old one whole, whatever its height.
        return Rows(np.arange(0), 0)
    if after.has_vocabulary:
        words = old.words(name)
        places = {word: place for place, word in reversed(list(enumerate(words)))}
        # An unknown word has row 0, so that is what a new word has been scored with so far.
        return Rows(np.array([places.get(word, 0) for word in new.words(name)]), len(words))
    count, rows = before.table_rows(wide), np.arange(after.table_rows(wide))
    if not after.is_categorical:
        return Rows(rows, count) if len(rows) == count else None
    if after.is_raw:
        edges = before.boundaries
        # Each bucket takes the row of the old one that held its lower edge.
        buckets = np.searchsorted(edges, [-np.inf, *after.boundaries], "right")
        firsts = np.arange(after.config.raw_input_dim)[:, None] * (len(edges) + 1)
        return Rows((firsts + buckets).ravel(), count)
    return Rows(
        rows % count if after.config.hash_bucket_size else np.where(rows < count, rows, 0), count
    )


def same_vector(old: ModelSpec, new: ModelSpec, name: str) -> bool:
    """Whether the layers over a carried feature's deep vector can keep their weights for it."""
    after = new.features[name]
    differing = _differing(old.features[name].config, after.config)
    # Other buckets are other one-hot columns. A kernel's rows can follow that, but neither a
    # combiner nor the batch normalisation of a tower's input can.
    feeds_kernel = new.config.model_config.model_class != "MultiTower"
    if after.config.embedding_dim or (
        feeds_kernel and not after.config.HasField("sequence_combiner")
    ):
        differing -= {*ROW_SETTINGS}
    return not differing & {*VECTOR_SETTINGS, *ROW_SETTINGS}


def _is_reinitialized(old: ModelSpec, new: ModelSpec, name: str) -> bool:
    before, after = old.features[name], new.features[name]
    differing = _differing(before.config, after.config)
    if differing - {*ROW_SETTINGS, *VECTOR_SETTINGS, *MILD_SETTINGS}:
        return True
    if after.ev_params and (before.has_vocabulary or before.has_integer_ids):
        return False
    kinds = {(each.is_categorical, each.is_raw or each.id_source) for each in (before, after)}
    if len(kinds) > 1 or bool(before.scale) != bool(after.scale):
        return True
    if not after.is_categorical:
        return before.number_count() != after.number_count()
    old_size = before.config.hash_bucket_size
    return bool(old_size and after.config.hash_bucket_size % old_size)


def _changes(old: ModelSpec, new: ModelSpec) -> Iterator[Change]:
    for name in new.features:
        if name in old.features:
            yield from _feature_changes(old, new, name)
        elif not new.own_model:
            yield Change(f"feature {name!r} is new", _new_feature_action(old, new, name))
    for name in old.features:
        if name not in new.features:
            yield Change(f"feature {name!r} is gone", "drops its weights, which changes scores")
    if new.own_model and _is_reordered(list(old.features), list(new.features)):
        yield Change("the features are in another order", _BY_NAME)
    yield from _data_changes(old, new)
    for path, checksum in new.code.items():
        if old.code.get(path, checksum) != checksum:
            yield Change(f"the code of {path!r} has changed", _KEPT)
    # EasyRec's inputs, and many a Keras job, have no model_config.
    if old.config.model_config.ListFields() and new.config.model_config.ListFields():
        yield from _group_changes(old, new)
        yield from _model_changes(old, new)


def _new_feature_action(old: ModelSpec, new: ModelSpec, name: str) -> str:
    feature, groups = new.features[name], new.groups()
    is_deepfm = new.config.model_config.model_class == "DeepFM"
    in_fm = is_deepfm and name in groups.get("fm", groups.get("deep", ()))
    is_shared = feature.table_name in (each.table_name for each in old.features.values())
    if is_shared and (in_fm or name in groups.get("wide", ())):
        return "adds it, but scores change where it shares a trained table"
    if in_fm and feature.config.sequence_combiner.HasField("text_cnn"):
        return "adds it, but its text_cnn changes scores through the FM part"
    return "adds it, with no effect on the score at first"


def _feature_changes(old: ModelSpec, new: ModelSpec, name: str) -> Iterator[Change]:
    before, after = old.features[name], new.features[name]
    for path, text in _differences(before.config, after.config):
        setting = path.partition(".")[0]
        if (
            setting in ROW_SETTINGS
            and setting != "ev_params"
            and (before.ev_params or after.ev_params)
        ):
            continue
        if setting == "vocab_file":
            text = "the vocabulary has changed"
        if setting == "ev_params" and before.id_source == "hash_bucket_size":
            action = f"{_REINITIALIZED}, since a hashed table does not record its ids"
        elif _is_reinitialized(old, new, name):
            action = _REINITIALIZED
        elif not same_vector(old, new, name) and name in new.members("deep"):
            action = "reinitializes its deep vector, with no effect on the score at first"
        elif setting == "embedding_name":
            action = (
                "moves its table; if features newly share one, all but the first are reinitialized"
            )
        elif setting == "ev_params":
            action = "keeps the rows and scores of the known ids; unknown ones now read as zeros"
        elif setting == "vocab_file":
            action = "matches the words by their text"
            if old.words(name)[0] != (first := new.words(name)[0]) and first in old.words(name):
                action += f", but unknown words now count as the first, {first!r}"
        elif setting == "hash_bucket_size":
            action = "repeats the table, which keeps the scores"
        elif setting in ROW_SETTINGS:
            action = "gives each bucket the weights of the old one that held its lowest value"
        else:
            action = _KEPT
        yield Change(f"feature {name!r}: {text}", action)


def _data_changes(old: ModelSpec, new: ModelSpec) -> Iterator[Change]:
    before, after = (settings.fields_by_name(each.config.data_config) for each in (old, new))
    for name in filter(before.__contains__, after):
        for _, text in _differences(before[name], after[name]):
            yield Change(f"input field {name!r}: {text}", _KEPT)
    if old.by_position and new.by_position and _is_reordered(list(before), list(after)):
        yield Change(
            "input_fields are in another order",
            "keeps the weights, which is right if the data has column names or the new order",
        )
    for _, text in _differences(old.config.data_config, new.config.data_config, "input_fields"):
        yield Change(text, _KEPT)


def _group_changes(old: ModelSpec, new: ModelSpec) -> Iterator[Change]:
    before, after = old.groups(), new.groups()
    for group in dict.fromkeys([*before, *after]):
        # New and removed features have been listed already.
        was, now = (
            [name for name in each.get(group, ()) if name in old.features and name in new.features]
            for each in (before, after)
        )
        if new.own_model:
            was, now = before.get(group, []), after.get(group, [])
        if sorted(was) != sorted(now):
            yield Change(
                f"feature group {group!r} had {_shown(was)} and has {_shown(now)}",
                "matches the features by name; scores change if one has left, or has joined 'fm'",
            )
        elif was != now:
            text = f"feature group {group!r} is in another order"
            yield Change(text, "matches the features by name, which keeps the scores")


def _model_changes(old: ModelSpec, new: ModelSpec) -> Iterator[Change]:
    before, after = old.config.model_config, new.config.model_config
    if before.model_class != after.model_class:
        text = f"model_class was {before.model_class!r} and is {after.model_class!r}"
        yield Change(text, "keeps the tables and layers that both models have")
        return
    for path, text in _differences(before, after, "group_name", "feature_names", "towers"):
        yield Change(f"model_config.{text}", _KEPT if path == "loss_type" else _LAYERS)
    was, now = ({t.input: t for t in each.multi_tower.towers} for each in (before, after))
    if list(was) != list(now):
        yield Change(
            f"the towers were {_shown(list(was))} and are {_shown(list(now))}",
            "matches them by their input; a new one has no effect on the score at first",
        )
    for name in filter(was.__contains__, now):
        for _, text in _differences(was[name], now[name]):
            yield Change(f"tower {name!r}: {text}", _LAYERS)


def _is_reordered(old: list[str], new: list[str]) -> bool:
    common = set(old) & set(new)
    return [name for name in old if name in common] != [name for name in new if name in common]


def _differing(old: Any, new: Any) -> set[str]:
    return {path.partition(".")[0] for path, _ in _differences(old, new)}


def _differences(old: Any, new: Any, *ignored: str) -> Iterator[tuple[str, str]]:
    """The path of each setting that differs between two messages, and a phrase for it."""
    before, after = dict(_settings(old, ignored)), dict(_settings(new, ignored))
    for path in dict.fromkeys([*before, *after]):
        if before.get(path) != after.get(path):
            yield path, f"{path} was {_shown(before.get(path))} and is {_shown(after.get(path))}"


def _settings(message: Any, ignored: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Yields the settings that differ from their default, so writing a default is no change."""
    for setting in walk(message, lambda block: block.field.name not in ignored):
        place, field, value = setting.path, setting.field, setting.value
        if field.name in ignored:
            continue
        if field.message_type:
            if field.containing_oneof or field.name == "ev_params":
                yield place, True
        elif is_repeated(field):
            yield place, list(value)
        elif _normalized(field, value) != _normalized(field, field.default_value):
            yield place, _normalized(field, value)


def _normalized(field: Any, value: Any) -> Any:
    if field.enum_type:
        name = field.enum_type.values_by_number[value].name
        return "CLASSIFICATION" if name == "BINARY_CROSS_ENTROPY_LOSS" else name
    return value.removeprefix("tf.nn.") if field.name.endswith("activation") else value


def _shown(value: Any) -> str:
    text = "at its default" if value is None else "set" if value is True else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
