"""Mistakes in the settings that say where records come from."""

import json
from collections.abc import Iterator

from easyrec_stream.config.problems import Problem
from easyrec_stream.config.scope import Scope
from easyrec_stream.config.times import parse_time
from easyrec_stream.errors import ConfigError
from easyrec_stream.protos.dataset_pb2 import DatasetConfig

_PARQUET_TYPES = ("ParquetInput", "ParquetInputV2", "ParquetInputV3")
#: For each kind of source: the input types that read it, and the settings that it needs.
_SOURCES = {
    "datahub": (("DataHubInput",), ("project", "topic")),
    "kafka": (("KafkaInput",), ("server", "topic")),
    "parquet": (_PARQUET_TYPES, ()),
    "path": (("CSVInput", "CSVInputV2", "CSVInputEx", "TFRecordInput", *_PARQUET_TYPES), ()),
}


def source_problems(scope: Scope) -> Iterator[Problem]:
    name, source, data = scope.source_name, scope.source, scope.config.data_config
    if scope.mode is None:
        return
    if name is None:
        use = "train" if scope.mode == "train" else "eval"
        yield Problem(
            f"There is no source. Set datahub_{use}_input, kafka_{use}_input or {use}_input_path."
        )
        return
    kind = "path" if name.endswith("_path") else name.partition("_")[0]
    types, needed = _SOURCES.get(kind, ((), ()))
    input_type = DatasetConfig.InputType.Name(data.input_type)
    if kind == "custom" and not data.input_class:
        yield Problem(f"{name} needs data_config.input_class to name its reader.", name)
    elif types and data.HasField("input_type") and not data.input_class and input_type not in types:
        is_known = any(input_type in others for others, _ in _SOURCES.values())
        yield Problem(
            f"data_config.input_type {input_type} "
            f"{'does not fit the source' if is_known else 'is not supported'}. "
            f"For {name}, use {' or '.join(each for each in types if each.endswith('Input'))}.",
            "data_config.input_type",
        )
    if source == "":
        yield Problem(f"{name} is empty. Give a file, a folder or a pattern.", name)
    for setting in needed:
        if not getattr(source, setting).strip():
            yield Problem(f"{name}.{setting} is missing.", f"{name}.{setting}")
    if kind == "datahub" and not (source.endpoint or source.region):
        yield Problem(f"{name}.endpoint is missing.", name)
    if kind == "kafka":
        for setting in ("config_global", "config_topic"):
            for index, text in enumerate(getattr(source, setting)):
                if "=" not in text:
                    path = f"{name}.{setting}[{index}]"
                    yield Problem(f'{path} must look like "name=value".', path)
    if scope.reads_stream:
        yield from _time_problems(scope)


def _time_problems(scope: Scope) -> Iterator[Problem]:
    name, source = scope.source_name, scope.source
    times = []
    for setting, words in (("offset_time", ("earliest", "latest")), ("end_time", ("now",))):
        text, path = getattr(source, setting), f"{name}.{setting}"
        if text and text.strip().lower() not in words:
            try:
                times.append(parse_time(text, path))
            except ConfigError as error:
                yield Problem(f"{error} It may also be {' or '.join(map(repr, words))}.", path)
    if len(times) == 2 and times[1] <= times[0]:
        text = f"{name}.end_time is not after offset_time, so nothing would be read."
        yield Problem(text, f"{name}.end_time")
    if source.offset_info:
        try:
            is_object = isinstance(json.loads(source.offset_info), dict)
        except (ValueError, RecursionError):
            is_object = False
        if not is_object:
            text = f"{name}.offset_info must be a JSON object with an entry for each shard."
            yield Problem(text, f"{name}.offset_info")
