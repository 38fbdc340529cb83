"""Inputs made the way EasyRec makes them, from its own message objects."""

import copy
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config.convert import convert
from easyrec_stream.config.messages import walk
from easyrec_stream.config.read_options import ReadOptions
from easyrec_stream.config.source_formats import SOURCE_FORMATS
from easyrec_stream.errors import ConfigError
from easyrec_stream.features.sampler import HARD_NEG_INDICES, sampler_settings
from easyrec_stream.inputs import registry
from easyrec_stream.inputs.base import reader_class_named
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.export_pb2 import ExportConfig
from easyrec_stream.protos.feature_pb2 import FeatureConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.tf.easyrec.assets import keep_secrets_out_of_exports, redact_saved_config
from easyrec_stream.tf.easyrec.checkpoints import crossed_differently, has_no_positions
from easyrec_stream.tf.easyrec.losses import binary_labels, tower_names
from easyrec_stream.tf.estimator.input_factory import InputFactory
from easyrec_stream.tf.estimator.input_fn import InputCreator
from easyrec_stream.tf.estimator.starts import is_in

log = logging.getLogger(__name__)

#: How the fields for each kind of source message begin.
_FIELDS = {"DatahubServer": "datahub", "KafkaServer": "kafka", "CustomSource": "custom"}
_TAKES = {"DataHubInput": "DatahubServer", "KafkaInput": "KafkaServer"}
_NAME_OF_GROUP = {"GAUC": "uid_field", "SessionAUC": "session_id_field"}
UNCOVERED = (
    "%s is read by EasyRec's own reader, so there is no promise that each record is trained on "
    "once, and 'easyrec-stream status' will know nothing of this job."
)


def create_class(name: str) -> type[Any]:
    if not has_reader(name) and name in DatasetConfig.InputType.keys():  # noqa: SIM118 - no dict
        log.warning(UNCOVERED, name)
        return _their_class(name)
    reader = reader_class_named(name)

    class Creator(EasyRecCreator):
        def __init__(
            self,
            data_config: Any,
            feature_configs: Iterable[Any],
            source_config: Any = None,
            task_index: int = 0,
            task_num: int = 1,
            check_mode: bool = False,
            pipeline_config: Any = None,
        ) -> None:
            config = EasyRecConfig(
                data_config=convert(data_config, DatasetConfig),
                feature_configs=[convert(each, FeatureConfig) for each in feature_configs],
            )
            # As EasyRec has saved it, before the changes below.
            self._as_saved = copy.deepcopy(pipeline_config)
            stop_redundant_chief(data_config)
            if pipeline_config is not None:
                _take_settings(config, pipeline_config)
                stop_redundant_chief(pipeline_config.data_config)
            if source_config is not None:
                for warning in crossed_differently(config):
                    log.warning("%s", warning)
            elif pipeline_config is not None:
                # EasyRec gives no source to the input for an export, whose check reads rows.
                source_config = _train_source(pipeline_config, name) or None
            if "easy_rec" in sys.modules:
                keep_secrets_out_of_exports()
            task = task_index, task_num
            super().__init__(name, config, source_config, task, check_mode, pipeline_config)

        def inputs_for(self, mode: str, run_config: Any) -> InputFactory:
            if mode == "train" and self._as_saved is not None:
                redact_saved_config(self._as_saved)
            return super().inputs_for(mode, run_config)

    Creator.__name__ = Creator.__qualname__ = reader.__name__
    return Creator


def has_reader(name: str) -> bool:
    return name in SOURCE_FORMATS or name in registry.DEFINED


def stop_redundant_chief(data_config: Any) -> None:
    """With this setting, EasyRec's estimator would drop the gradients of all the chief's rows."""
    if data_config.chief_redundant:
        data_config.chief_redundant = False
        log.warning(
            "chief_redundant has no effect: the chief trains on shards of its own, because a copy "
            "of another worker's would be trained on twice."
        )


class EasyRecCreator(InputCreator):
    """One source, for every mode. `theirs` is EasyRec's own message of the whole config."""

    #: Bounds the evaluation of a stream that the config gives no end. 0 is no bound.
    max_eval_batches = 0

    def __init__(
        self,
        reader_name: str,
        config: EasyRecConfig,
        source: Any,
        task: tuple[int, int],
        check_mode: bool,
        theirs: Any,
    ) -> None:
        if source is not None:
            reader_name = _set_source(config, reader_name, source)
        super().__init__(
            InputFactory(reader_class_named(reader_name), config, "train", *task, check_mode)
        )
        self._theirs = theirs
        if theirs is not None:
            self.served_too = tuple(_group_fields(theirs.eval_config, theirs.model_config))
            self.heads = tower_names(theirs.model_config, config.data_config.label_fields)

    def create_input(self, export_config: Any = None) -> Callable[..., Any]:
        if export_config is None or self._theirs is None:
            return super().create_input(export_config)
        export = convert(export_config, ExportConfig)
        if not (export.auto_multi_value or export.multi_value_fields.input_name):
            return super().create_input(export)
        log.warning(
            "With multi_value_fields or auto_multi_value, exports parse requests with EasyRec's "
            "own code, which differs from ours in the corner cases that docs/features.md lists."
        )
        theirs = self._theirs
        features = theirs.feature_configs or theirs.feature_config.features
        creator = _their_class("CSVInput")(
            theirs.data_config, features, None, pipeline_config=theirs
        )
        serving_input = creator.create_input(export_config)
        serving_input.input_creator = self
        return serving_input

    def inputs_for(self, mode: str, run_config: Any) -> InputFactory:
        inputs = super().inputs_for(mode, run_config)
        if mode == "predict" and inputs.config.eval_input_path:
            return _every_row_in_order(inputs)
        if mode != "eval":
            return inputs
        # One task evaluates for all, unless EasyRec's --distribute_eval has set this variable.
        if os.environ.get("distribute_eval") != "True":  # noqa: SIM112 - EasyRec's spelling
            inputs = inputs.for_task(0, 1)
        config = convert(inputs.config, EasyRecConfig)
        source = getattr(config, config.WhichOneof("eval_path") or "eval_input_path")
        is_endless = not isinstance(source, str) and not source.end_time
        if is_endless and not config.eval_config.num_examples:
            data, limit = config.data_config, ""
            max_rows = data.max_records or (self.max_eval_batches or 0) * data.batch_size
            config = ReadOptions(end="now", max_rows=max_rows).apply(config, "eval")
            if self.max_eval_batches:
                limit = f", or after {max_rows:,} rows"
            log.info(
                "With no num_examples or end_time, evaluation stops at the newest record%s.", limit
            )
        return replace(inputs, config=config)

    def checkpoint_for(self, mode: str, run_config: Any) -> str | None:
        """In training, the one whose weights the Estimator takes, whatever `restore` was given.

        EasyRec gives that the highest-numbered one, which a kill may have left unpublished, and
        gives it a `fine_tune_checkpoint` only if that is a folder.
        """
        given = super().checkpoint_for(mode, run_config)
        if mode != "train" or run_config is None:
            return given
        if latest := Checkpoint.latest(run_config.model_dir):
            if not has_no_positions(run_config.model_dir):
                return latest.prefix
            log.warning("%s was trained by a reader that keeps no position.", latest)
            if run_config.is_chief:
                latest.write_offset(Offset())
                return latest.prefix
            return None
        if given and not is_in(Checkpoint(given), run_config.model_dir):
            return given
        return self.inputs.config.train_config.fine_tune_checkpoint or None

    def _dataset(self, mode: str, run_config: Any) -> Any:
        dataset = super()._dataset(mode, run_config)
        sampler = sampler_settings(self.inputs.config, mode)
        return dataset.map(_with_a_hard_negative) if sampler and sampler.is_hard else dataset


def _every_row_in_order(inputs: InputFactory) -> InputFactory:
    """EasyRec writes scores without keys, so a dropped row would shift all those after it."""
    config = convert(inputs.config, EasyRecConfig)
    for name in ("filter", "max_records", "on_damaged"):
        config.data_config.ClearField(name)
    config.data_config.filter_minus_1024 = False
    log.info(
        "Scores are matched to rows by their order, so no row is filtered, and check mode is on: "
        "a bad record stops the prediction."
    )
    return replace(inputs.for_task(0, 1), config=config, check_mode=True)


@tf.autograph.experimental.do_not_convert
def _with_a_hard_negative(features: dict[str, Any], labels: Any) -> tuple[dict[str, Any], Any]:
    """EasyRec's models crash on a batch without any, as one of new users is.

    The last shared negative then counts as the first row's hard one.
    """
    indices = features[HARD_NEG_INDICES]
    missing = tf.maximum(1 - tf.shape(indices)[0], 0)
    indices = tf.concat([indices, tf.zeros([missing, 2], tf.int64)], 0)
    return features | {HARD_NEG_INDICES: indices}, labels


def _their_class(name: str) -> type[Any]:
    from easyrec_stream.tf.easyrec.compat import import_easyrec

    import_easyrec()
    from easy_rec.python.input.input import Input as TheirInput

    return TheirInput.create_class(name)


def _train_source(theirs: Any, reader: str) -> Any:
    """None if the config has none that the reader takes."""
    source = getattr(theirs, theirs.WhichOneof("train_path") or "train_input_path")
    return (
        source if isinstance(source, str) or type(source).__name__ == _TAKES.get(reader) else None
    )


def _set_source(config: EasyRecConfig, reader: str, source: Any) -> str:
    """Returns the name of the reader to use: files beside a stream are read as CSV."""
    if isinstance(source, list | tuple) and all(isinstance(path, str) for path in source):
        source = ",".join(source)
    if isinstance(source, str | os.PathLike):
        config.train_input_path = config.eval_input_path = os.fspath(source)
        if reader not in _TAKES:
            return reader
        config.data_config.input_type = DatasetConfig.CSVInput
        return "CSVInput"
    kind = type(source).__name__
    wanted = [_TAKES.get(reader, "path")] if reader in SOURCE_FORMATS else ["path", *_FIELDS]
    if kind not in wanted:
        raise ConfigError(f"The source of {reader} must be a {' or '.join(wanted)}, not a {kind}.")
    for side in ("train", "eval"):
        field = getattr(config, f"{_FIELDS[kind]}_{side}_input")
        field.CopyFrom(convert(source, type(field)))
    return reader


def _take_settings(config: EasyRecConfig, pipeline_config: Any) -> None:
    """Only what bears on the input: the model's settings are EasyRec's own affair."""
    config.model_dir = pipeline_config.model_dir
    data = config.data_config
    binary = binary_labels(pipeline_config.model_config, data.label_fields)
    data.binary_labels.extend(name for name in binary if name not in data.binary_labels)
    if path := pipeline_config.train_config.fine_tune_checkpoint:
        config.train_config.fine_tune_checkpoint = path
    if count := pipeline_config.eval_config.num_examples:
        config.eval_config.num_examples = count
    # EasyRec puts that mark before the path once it has written the features into the config.
    if (path := pipeline_config.fg_json_path) and not path.startswith("!"):
        config.fg_json_path = path


def _group_fields(*messages: Any) -> Iterator[str]:
    """The fields by which metrics group rows. EasyRec's exports take them as inputs too."""
    for setting in (each for message in messages for each in walk(message)):
        if name := _NAME_OF_GROUP.get(getattr(setting.field.message_type, "name", "")):
            yield from (getattr(metric, name) for _, metric in setting.items())
