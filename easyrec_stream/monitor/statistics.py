"""The statistics of some rows: a summary of each feature, label and field, and their file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from easyrec_stream import storage
from easyrec_stream.errors import MonitorError
from easyrec_stream.features import cells
from easyrec_stream.monitor import formats
from easyrec_stream.monitor.extractors import Extractor
from easyrec_stream.monitor.folders import worker_files
from easyrec_stream.monitor.ids import IdSketch
from easyrec_stream.monitor.numbers import Numbers

KIND = "statistics"
_PARTS: dict[str, Any] = {"numbers": Numbers, "ids": IdSketch, "lengths": Numbers}


@dataclass
class Summary:
    """The statistics of one feature, label or field."""

    role: str
    fields: list[str]
    buckets: int = 0
    rows: int = 0
    #: Rows that were missing or held the default; a batch does not tell the two apart.
    default: int = 0
    #: "numbers", "ids" and a list's "lengths", as far as they apply.
    parts: dict[str, Any] = field(default_factory=dict)

    def add(self, extractor: Extractor, table: pa.Table) -> None:
        self.rows += len(table)
        self.default += extractor.at_default(table)
        values, lengths = extractor.values(table)
        if extractor.as_ids:
            self._part("ids").add(cells.as_text(values))
        if not extractor.as_ids or values.type != pa.string():
            self._part("numbers").add(cells.floats(values, np.float64))
        if lengths is not None:
            self._part("lengths").add(lengths)

    def merge(self, other: "Summary") -> None:
        self.rows += other.rows
        self.default += other.default
        for name, part in other.parts.items():
            self._part(name).merge(part)

    def describe(self) -> dict[str, Any]:
        parts = {
            name: part.describe(self.buckets) if name == "ids" else part.describe()
            for name, part in self.parts.items()
        }
        figures = {"role": self.role, "fields": self.fields, "rows": self.rows}
        return figures | {"default_rate": self.default / self.rows if self.rows else None} | parts

    def _part(self, name: str) -> Any:
        if name not in self.parts:
            self.parts[name] = _PARTS[name]()
        return self.parts[name]


@dataclass
class Statistics:
    #: All rows of the window or read. The summaries cover `sampled_rows` of them.
    rows: int = 0
    sampled_rows: int = 0
    #: The trainer's step at the last of the rows.
    step: int = 0
    summaries: dict[str, Summary] = field(default_factory=dict)

    def add(self, extractors: Mapping[str, Extractor], table: pa.Table) -> None:
        """Adds sampled rows. The caller adds to `rows`, as only it sees the unsampled ones."""
        self.sampled_rows += len(table)
        for name, extractor in extractors.items():
            fields = [each.name for each in extractor.fields]
            blank = Summary(extractor.role, fields, extractor.buckets)
            self.summaries.setdefault(name, blank).add(extractor, table)

    def merge(self, other: "Statistics") -> None:
        self.rows += other.rows
        self.sampled_rows += other.sampled_rows
        self.step = max(self.step, other.step)
        for name, summary in other.summaries.items():
            blank = Summary(summary.role, summary.fields, summary.buckets)
            self.summaries.setdefault(name, blank).merge(summary)

    def describe(self) -> dict[str, Any]:
        """Users' scripts read this as `stats --json`."""
        summaries = {name: summary.describe() for name, summary in self.summaries.items()}
        return {"rows": self.rows, "sampled_rows": self.sampled_rows, "summaries": summaries}

    def save(self, path: str) -> None:
        formats.write_json(KIND, path, self.to_entry())

    def to_entry(self) -> dict[str, Any]:
        summaries = {
            name: vars(summary)
            | {"parts": {key: part.to_entry() for key, part in summary.parts.items()}}
            for name, summary in self.summaries.items()
        }
        return vars(self) | {"summaries": summaries}


def load_statistics(*paths: str) -> Statistics:
    """Merges statistics files and windows. A window is a folder with a file for each worker."""
    merged = Statistics()
    for path in paths:
        for file in _files(path):
            merged.merge(_load(file))
    return merged


def _files(path: str) -> Iterable[str]:
    if not storage.is_folder(path):
        return [path]
    if files := worker_files(path):
        return files.values()
    raise MonitorError(
        f"{path} holds no statistics. Give a file from 'stats --out', or a window such as "
        "MODEL_DIR/monitor/windows/0."
    )


def _load(path: str) -> Statistics:
    content = formats.read_json(KIND, path)
    with formats.decoding(KIND, path):
        summaries = {
            name: Summary(
                str(entry["role"]),
                [str(each) for each in entry["fields"]],
                int(entry["buckets"]),
                int(entry["rows"]),
                int(entry["default"]),
                parts={key: _PARTS[key].from_entry(part) for key, part in entry["parts"].items()},
            )
            for name, entry in content["summaries"].items()
        }
        rows, sampled_rows, step = (int(content[key]) for key in ("rows", "sampled_rows", "step"))
        return Statistics(rows, sampled_rows, step, summaries)
