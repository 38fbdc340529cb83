"""Picks the reader for files that the config does not describe."""

import dataclasses
from typing import cast

from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.base import reader_class_named
from easyrec_stream.inputs.file_readers.base import FileInput
from easyrec_stream.inputs.file_readers.csv import CSVInput
from easyrec_stream.inputs.files.discovery import input_type_of
from easyrec_stream.inputs.files.paths import paths_of, stamp_of
from easyrec_stream.inputs.files.text import TextFile
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig


def first_file(path: str, data: DatasetConfig) -> str:
    """The first that is not empty, if there is one."""
    files = [file for _, file in paths_of(path, data.object_storage).find()]
    return next((file for file in files if stamp_of(file)[0]), files[0])


def reader_for(config: EasyRecConfig, path: str, separator: str | None = None) -> FileInput:
    """A reader of the config's input fields from `path`, in the format of the first bytes there.

    The config's separator may be meant for a topic's records, so commas are tried too.
    """
    own = EasyRecConfig()
    own.CopyFrom(config)
    own.train_input_path = path
    own.data_config.ClearField("follow_files")
    own.data_config.ClearField("feature_fields")
    kind = input_type_of(first := first_file(path, own.data_config), own.data_config)
    if kind != DatasetConfig.CSVInput or own.data_config.input_type != DatasetConfig.CSVInputEx:
        own.data_config.input_type = kind
    if kind != DatasetConfig.CSVInput:
        return cast(FileInput, reader_class_named(DatasetConfig.InputType.Name(kind))(own))
    reader = CSVInput(own)
    wanted = dataclasses.replace(reader.wanted, separator_setting="--separator")
    reader.wanted = dataclasses.replace(wanted, separator=separator or wanted.separator)
    if separator is None:
        try:
            reader.layout(TextFile(first, own.data_config))
        except ConfigError:
            reader.wanted = dataclasses.replace(wanted, separator=",")
    return reader
