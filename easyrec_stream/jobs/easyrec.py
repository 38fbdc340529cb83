"""Runs a command of the installed EasyRec on our input, by replacing a few of its functions."""

import contextlib
import itertools
import logging
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config.added import AddedSettings
from easyrec_stream.config.load import read_text
from easyrec_stream.config.overrides import flag_edit
from easyrec_stream.config.secrets import without_secrets
from easyrec_stream.config.syntax import Entry
from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.health import require_trained
from easyrec_stream.run.changes import ChangedModelError, Comparison
from easyrec_stream.run.cluster import read_task
from easyrec_stream.run.lock import lock_model_dir
from easyrec_stream.run.model_spec import ModelSpec
from easyrec_stream.run.publisher import check_model_dir
from easyrec_stream.storage.remote import require_local
from easyrec_stream.tf.easyrec import estimator as adapter
from easyrec_stream.tf.easyrec.assets import keep_secrets_out_of_exports
from easyrec_stream.tf.easyrec.checkpoints import crossed_differently
from easyrec_stream.tf.easyrec.compat import import_easyrec
from easyrec_stream.tf.easyrec.fit_on_eval import train_in_two_parts
from easyrec_stream.tf.easyrec.inputs import UNCOVERED, EasyRecCreator, has_reader
from easyrec_stream.tf.estimator.guards import forced_exports, install_guards

log = logging.getLogger(__name__)

#: The overrides that EasyRec's train_eval takes as flags, and applies after expanding fg.json.
_THEIR_FLAGS = tuple(
    f"{block}_config." for block in ("data", "train", "feature", "model", "export", "eval")
)
#: Training waits for each evaluation, which would otherwise read a whole backlog every time.
_EVAL_BATCHES = 100
_WEIGHT_FLAGS = (
    "model_dir",
    "fine_tune_checkpoint",
    "checkpoint_path",
    "export_dir",
    "saved_model_dir",
)


def run_easyrec(
    command: str,
    flags: Sequence[str],
    overrides: Sequence[tuple[str, str]],
    migrate: bool = False,
    force: bool = False,
) -> None:
    """`flags` go to EasyRec as they are. `overrides` are the paths and values of settings."""
    import_easyrec()
    install_guards()
    keep_secrets_out_of_exports()
    # EasyRec is usually started with `python -m`, where a config may name the user's own modules.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    job = _Job(command, flags, overrides, migrate, force)
    if job.has_flag("distribute_eval"):
        raise ConfigError("--distribute_eval is not supported. Evaluate in one process without it.")
    with job.in_place(), forced_exports() if force else contextlib.nullcontext():
        try:
            runpy.run_module(f"easy_rec.python.{command}", run_name="__main__", alter_sys=True)
        except SystemExit as ending:
            if ending.code:
                raise


class _Job:
    """Each method whose first argument is `original` replaces that function of EasyRec's.

    `theirs` is always EasyRec's own config message.
    """

    def __init__(
        self,
        command: str,
        flags: Sequence[str],
        overrides: Sequence[tuple[str, str]],
        migrate: bool,
        force: bool,
    ) -> None:
        self._command, self._migrate, self._force = command, migrate, force
        self._flags = list(flags)
        self._edits: list[Entry] = []
        for path, value in overrides:
            is_theirs = command == "train_eval" and path.startswith(_THEIR_FLAGS)
            if is_theirs and not self._added_setting(path):
                self._flags.append(f"--{path}={value}")
            else:
                self._edits.append(flag_edit(path, value))
        self._added = AddedSettings()
        #: The config that EasyRec has made its estimator from.
        self._theirs: Any = None

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        from easy_rec.python import main
        from easy_rec.python.utils import config_util, estimator_utils

        stand_ins: dict[tuple[Any, str], Callable[..., Any]] = {
            (config_util, "get_configs_from_pipeline_file"): self._load,
            (config_util, "edit_config"): self._edit,
            (config_util, "save_pipeline_config"): self._save_config,
            (estimator_utils, "latest_checkpoint"): self._latest_checkpoint,
            (main, "get_train_input_path"): partial(self._source, side="train_path"),
            (main, "get_eval_input_path"): partial(self._source, side="eval_path"),
            (main, "_create_estimator"): self._create_estimator,
            (main, "_get_ckpt_path"): self._checkpoint_to_use,
        }
        with contextlib.ExitStack() as undo:

            def put(owner: Any, name: str, value: Any) -> None:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

            for (module, name), stand_in in stand_ins.items():
                if not hasattr(module, name):
                    raise TrainingError(
                        f"The installed EasyRec has no {module.__name__}.{name}, so it cannot be "
                        "run on our input. Use a release from 0.7.1 to 0.8.7."
                    )
                put(module, name, partial(stand_in, getattr(module, name)))
            create_class = partial(self._input_class, main.Input.create_class)
            put(main, "Input", SimpleNamespace(create_class=create_class))
            put(sys, "argv", [self._command, *self._flags])
            yield

    def _load(self, original: Any, path: Any, auto_expand: bool = True) -> Any:
        from easy_rec.python.protos import pipeline_pb2
        from easy_rec.python.utils import config_util

        if isinstance(path, pipeline_pb2.EasyRecConfig):
            return path
        if not path:
            raise ConfigError("Name the config with --pipeline_config_path.")
        theirs = pipeline_pb2.EasyRecConfig()
        is_url = storage.local_path(path) is None
        self._added.load((is_url and storage.read_text(path)) or read_text(path), path, theirs)
        self._added.edit(theirs, self._edits)
        self._allow_files(theirs)
        self._refuse_urls(theirs)
        return config_util.auto_expand_share_feature_configs(theirs) if auto_expand else theirs

    def _refuse_urls(self, theirs: Any) -> None:
        paths = {
            "model_dir": theirs.model_dir,
            "fine_tune_checkpoint": theirs.train_config.fine_tune_checkpoint,
        }
        words = [word for flag in self._flags for word in flag.split("=", 1)]
        for flag, value in itertools.pairwise(words):
            if flag.removeprefix("--") in _WEIGHT_FLAGS:
                paths[flag.removeprefix("--")] = value
        for setting, path in paths.items():
            require_local(path, setting, "EasyRec")

    def _allow_files(self, theirs: Any) -> None:
        """EasyRec fails where a flag puts files in the place of a stream."""
        if self.has_flag("train_input_path"):
            theirs.ClearField("kafka_train_input")
        if self.has_flag("eval_input_path") or self.has_flag("input_path"):
            theirs.ClearField("kafka_eval_input")
        data = theirs.data_config
        if self.has_flag("input_path") and data.input_type in (data.DataHubInput, data.KafkaInput):
            data.input_type = data.CSVInput

    def _edit(self, original: Any, theirs: Any, edits: dict[str, Any]) -> Any:
        """We apply plain paths ourselves: EasyRec lacks our settings, and fails on most enums."""
        for path, value in edits.items():
            if re.fullmatch(r"[\w.]+", path):
                self._added.edit(theirs, [flag_edit(path, str(value))])
            else:
                original(theirs, {path: value})
        return theirs

    def _save_config(self, original: Any, theirs: Any, folder: str) -> None:
        """The chief's first write to model_dir, so a job that must not start is refused here."""
        public, _ = without_secrets(theirs)
        if self._uses_their_reader(theirs):
            original(public, folder)
            return
        with lock_model_dir(folder):
            check_model_dir(folder)
            latest, warm = Checkpoint.latest(folder), theirs.train_config.fine_tune_checkpoint
            if latest:
                self._require_same_spec(theirs, latest)
            elif warm:
                self._require_same_ids(theirs, Checkpoint.find(warm))
            original(public, folder)
            path = os.path.join(folder, "pipeline.config")
            storage.write_text(path, f"{storage.read_text(path)}{self._added.as_comments()}")

    def _latest_checkpoint(self, original: Any, folder: str) -> str | None:
        """EasyRec takes the highest number, even that of a save that was cut short."""
        is_model_dir = self._theirs is not None and folder == self._theirs.model_dir
        if latest := Checkpoint.latest(folder):
            return latest.prefix
        return None if is_model_dir else original(folder)

    def _source(self, original: Any, theirs: Any, side: str) -> Any:
        if self._uses_their_reader(theirs):
            return original(theirs)
        config = self._added.joined_with(theirs)
        field = config.WhichOneof(side) or config.WhichOneof("train_path")
        if field is None:
            raise ConfigError("There is no source. Set datahub_train_input, or --train_input_path.")
        source = getattr(config, field)
        if self._command == "predict" and not isinstance(source, str):
            raise ConfigError(
                f"EasyRec writes scores without keys, and {field} has no order to match them by. "
                "Name a file with --input_path."
            )
        is_fallback = not (config.WhichOneof(side) or isinstance(source, str))
        if is_fallback and self._command == "train_eval" and not config.eval_config.num_examples:
            # Reading up to the training's end_time would take too long for each evaluation.
            source.ClearField("end_time")
        return source

    def _create_estimator(self, original: Any, theirs: Any, *arguments: Any, **options: Any) -> Any:
        def create(config: Any) -> Any:
            return original(config, *arguments, **options)[0]

        self._theirs = theirs
        if self._uses_their_reader(theirs):
            self._refuse_added_settings()
            log.warning(UNCOVERED, f"This {self._reader_name(theirs)}")
            estimator = create(theirs)
            return estimator, estimator.config
        is_training = self._command == "train_eval"
        if is_training:
            estimator = adapter.for_training(
                create, theirs, self._added.config.data_config, self._migrate
            )
        else:
            estimator = create(theirs)
        adapter.guard_evaluation(estimator, is_training)
        if self.has_flag("fit_on_eval"):
            task = 0, read_task().worker_count
            sources = (self._source(None, theirs, side) for side in ("train_path", "eval_path"))
            creators = (self._creator(source, *task) for source in sources)
            train_in_two_parts(estimator, *(each.inputs_for("train", None) for each in creators))
        return estimator, estimator.config

    def _input_class(self, original: Any, name: str) -> Any:
        def create(
            _data: Any, _features: Any, source: Any, pipeline_config: Any, **task: Any
        ) -> Any:
            return self._creator(source, **task)

        return original(name) if self._uses_their_reader(self._theirs) else create

    def _creator(
        self, source: Any, task_index: int, task_num: int, check_mode: bool = False
    ) -> EasyRecCreator:
        theirs, task = self._theirs, (task_index, task_num)
        creator = EasyRecCreator(
            self._reader_name(theirs), self._whole(theirs), source, task, check_mode, theirs
        )
        if self._command == "train_eval":
            creator.max_eval_batches = _EVAL_BATCHES
        return creator

    def _checkpoint_to_use(self, original: Any, theirs: Any, path: str | None) -> str | None:
        if self._uses_their_reader(theirs):
            return original(theirs, path)
        # Given no checkpoint, EasyRec would score with random weights.
        checkpoint = Checkpoint.find(path or theirs.model_dir)
        self._require_same_spec(theirs, checkpoint)
        if self._command in ("export", "predict") and not self._force:
            require_trained(checkpoint, "Choose another with --checkpoint_path, or pass --force.")
        return checkpoint.prefix

    def _require_same_spec(self, theirs: Any, checkpoint: Checkpoint) -> None:
        self._require_same_ids(theirs, checkpoint)
        if storage.exists(checkpoint.model_spec_path) and not self._migrate:
            spec = ModelSpec.of(self._whole(theirs), own_model=True)
            Comparison(checkpoint, spec).require_same("easyrec train_eval")

    def _require_same_ids(self, theirs: Any, checkpoint: Checkpoint) -> None:
        """A checkpoint that has no model spec saved may come from EasyRec's own readers."""
        problems = list(crossed_differently(self._whole(theirs)))
        if problems and not (self._migrate or storage.exists(checkpoint.model_spec_path)):
            advice = f"If they did not train {checkpoint}, run train_eval once with --migrate."
            raise ChangedModelError("\n".join([*problems, advice]))

    def _refuse_added_settings(self) -> None:
        if lines := self._added.as_comments():
            raise ConfigError(
                "This input is left to EasyRec's own reader, which would ignore these settings. "
                f"Remove them, or use a source that we read:\n{lines.rstrip()}"
            )

    def _whole(self, theirs: Any) -> EasyRecConfig:
        config = self._added.joined_with(theirs)
        # EasyRec has written those features into the config by now.
        config.ClearField("fg_json_path")
        return config

    def _reader_name(self, theirs: Any) -> str:
        ours, data = self._added.config.data_config, theirs.data_config
        if ours.HasField("input_type") and not data.HasField("input_type"):
            return ours.input_class or DatasetConfig.InputType.Name(ours.input_type)
        return ours.input_class or data.InputType.Name(data.input_type)

    def _uses_their_reader(self, theirs: Any) -> bool:
        if self._added.config.data_config.input_class:
            return False
        # EasyRec's own TensorFlow may have a file system for the URL, which the job relies on.
        is_url = storage.local_path(theirs.train_input_path) is None
        is_url &= not self._added.config.data_config.HasField("object_storage")
        return is_url or not has_reader(self._reader_name(theirs))

    def has_flag(self, name: str) -> bool:
        return any(flag.partition("=")[0] == f"--{name}" for flag in self._flags)

    @staticmethod
    def _added_setting(path: str) -> bool:
        from easy_rec.python.protos import pipeline_pb2

        return AddedSettings.claims(path, pipeline_pb2.EasyRecConfig.DESCRIPTOR)
