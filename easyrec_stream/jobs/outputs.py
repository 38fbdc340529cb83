"""Keeps a command from writing its output over something that the job reads."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from easyrec_stream import storage
from easyrec_stream.checkpoints.checkpoint import SUFFIX
from easyrec_stream.config import parse_config
from easyrec_stream.config.messages import walk
from easyrec_stream.errors import ConfigError, SourceError
from easyrec_stream.inputs.files.paths import paths_of
from easyrec_stream.protos.dataset_pb2 import ObjectStorage
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.stream.dead_letters import letter_folder

# The names of the settings that hold input paths, such as train_input_path and vocab_file.
_PATH_SETTING = re.compile(r"(.*_)?(path|files?)")
# Relative to model_dir. A user may keep other files there.
_MODEL_FILE = re.compile(
    rf"checkpoint|pipeline\.config|gate\.json|[^/]+-\d+{SUFFIX}"
    r"|(export/[^/]+/\d+|\.journal|set-aside|vocabularies|monitor/(runs|windows))/.*"
)


def check_out(path: str | None, config: EasyRecConfig, inputs: Iterable[str | None] = ()) -> None:
    """Refuses a bad --out early. We write by renaming, which would replace a pipe or a device."""
    if path is not None and (local := storage.local_path(path)) is not None:
        if not local or (os.path.exists(local) and not os.path.isfile(local)):
            raise ConfigError(f"Cannot write to {path!r}: it is not a regular file. Name a file.")
        if not os.path.isdir(folder := os.path.dirname(local) or "."):
            raise ConfigError(f"Cannot write {path}: the folder {folder} does not exist.")
    refuse_overwriting(path, "--out", config, inputs)


def refuse_overwriting(
    output: str | None, flag: str, config: EasyRecConfig, inputs: Iterable[str | None] = ()
) -> None:
    """Raises if `output` is a file that the config names, one of `inputs`, or the model's own.

    `inputs` are the files and folders that the command line names.
    """
    if not (output and storage.find_file(output)):
        return
    real = storage.real_path(output)
    named = [*_path_settings(config), *filter(None, inputs)]
    if any(_names(setting, real, config.data_config.object_storage) for setting in named):
        raise ConfigError(f"{output} is among the input files. Choose another {flag}.")
    if _is_within(real, letter_folder(config), re.compile(r"[^/]+\.(jsonl|retried)")):
        raise ConfigError(f"{output} holds the job's dead letters. Choose another {flag}.")
    if _is_within(real, config.model_dir, _MODEL_FILE):
        raise ConfigError(f"{output} is one of the model's own files. Choose another {flag}.")


def last_config(model_dir: str) -> EasyRecConfig:
    """The last run's config, if it can be read, for a command that takes no config."""
    config = EasyRecConfig()
    if storage.is_folder(model_dir):
        # It may be EasyRec's own, or name an fg.json that is gone. The model's files stay guarded.
        with contextlib.suppress(ConfigError):
            config = parse_config(
                storage.read_text(os.path.join(model_dir, "pipeline.config")) or ""
            )
    config.model_dir = model_dir
    return config


def _path_settings(config: EasyRecConfig) -> Iterator[str]:
    for setting in walk(config):
        if _PATH_SETTING.fullmatch(setting.field.name):
            yield from (value for _, value in setting.items() if isinstance(value, str))


def _names(setting: str, real: str, settings: ObjectStorage) -> bool:
    """Whether a setting names that file. Only entries on the same storage are looked up."""
    is_local = storage.local_path(real) is not None
    bucket = "/".join(real.split("/")[:3])
    for entry in [setting] if os.path.exists(setting) else map(str.strip, setting.split(",")):
        if not (storage.local_path(entry) if is_local else f"{entry}/".startswith(f"{bucket}/")):
            continue
        # A file that does not exist cannot be overwritten.
        with contextlib.suppress(SourceError):
            if entry == real or any(
                os.path.samefile(path, real) if is_local else path == real
                for _, path in paths_of(entry, settings).find()
            ):
                return True
    return False


def _is_within(path: str, folder: str, names: re.Pattern[str]) -> bool:
    start = os.path.join(storage.real_path(folder), "")
    return bool(folder and path.startswith(start) and names.fullmatch(path, len(start)))
