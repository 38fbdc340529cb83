"""Parses a sampler's tables: GraphLearn's three columns here, and others in `named_columns`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, to_bools
from easyrec_stream.columns.delimited import CellFormat
from easyrec_stream.columns.typed import split
from easyrec_stream.columns.values import convert
from easyrec_stream.errors import SourceError
from easyrec_stream.features.sampler import SamplerSettings
from easyrec_stream.inputs.files.content import DecompressionError
from easyrec_stream.inputs.files.csv_records import NONE, Dialect
from easyrec_stream.inputs.files.paths import paths_of
from easyrec_stream.inputs.files.text import TextFile
from easyrec_stream.inputs.sampling import named_columns
from easyrec_stream.inputs.sampling.ids import keys_of
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.checks import Checker
from easyrec_stream.rows.chunk import Chunk
from easyrec_stream.rows.schema import Schema
from easyrec_stream.rows.spellings import Spellings

#: Used only to split lines; the header gives the real delimiter. A line of TABs counts as blank.
_LINES = Dialect(",", NONE)
_SHOWN_CHARACTERS = 80

#: Each table's columns, as a header would declare them.
ITEMS = ("id:int64", "weight:float", "feature:string")
USERS = ("id:int64", "weight:float")
EDGES = ("user:int64", "item:int64", "weight:float")
_ALIKE_TYPES = {"int32": "int64", "double": "float"}


@dataclass(frozen=True)
class TableFile:
    """A table's rows, and where they came from."""

    #: A column for each of the layout's numbers, by name, and `file` and `line`.
    numbers: dict[str, np.ndarray]
    #: For items: their typed attributes.
    attributes: list[pa.Table]
    paths: list[str]
    #: The id fields for which it has ids that are not whole numbers.
    text_fields: set[str]

    def where(self, row: int) -> str:
        return f"{self.paths[self.numbers['file'][row]]}:{self.numbers['line'][row]}"


class TableReader:
    """Raises `SourceError`, with file and line, at the first row that does not fit."""

    def __init__(self, settings: SamplerSettings, items: EasyRecConfig) -> None:
        self._settings, self._items = settings, items
        # Items get the same checks as records, so that a bad item cannot crash or poison a step.
        schema = Schema(items, "predict")
        self._checker = Checker(items, "predict", schema, settings.items)
        self._spellings = Spellings.without_point_zeros(schema)

    def paths(self, setting: str) -> list[str]:
        paths = paths_of(setting, self._items.data_config.object_storage)
        return list(paths.distinct(paths.find()).values())

    def read(self, setting: str, layout: tuple[str, ...]) -> TableFile:
        parts: dict[str, list[np.ndarray]] = {}
        attributes, text_fields = [], set()
        paths: dict[str, int] = {}
        fields = self._id_fields(layout)
        for lines, cells, table in self._blocks(setting, layout):
            attributes += [] if table is None else [table]
            file = np.full(len(lines.numbers), paths.setdefault(lines.path, len(paths)), np.int32)
            numbers = {"file": file, "line": lines.numbers, "weight": _weights(lines, cells)}
            for name, field in fields.items():
                may_be_text = field in self._settings.text_id_fields
                numbers[name], has_text = _ids(lines, name, cells[name], may_be_text)
                text_fields |= {field} if has_text else set()
            for name, values in numbers.items():
                parts.setdefault(name, []).append(values)
        if not parts:
            raise SourceError(f"The sampler's table {setting!r} has no rows.")
        numbers = {name: np.concatenate(values) for name, values in parts.items()}
        return TableFile(numbers, attributes, list(paths), text_fields)

    def _id_fields(self, layout: tuple[str, ...]) -> dict[str, str]:
        """The input field of each of the layout's id columns."""
        user, item = self._settings.user_id_field, self._settings.item_id_field
        return {ITEMS: {"id": item}, USERS: {"id": user}, EDGES: {"user": user, "item": item}}[
            layout
        ]

    def _blocks(self, setting: str, layout: tuple[str, ...]) -> Iterator["_Block"]:
        fields = self._id_fields(layout)
        attributes = list(self._settings.attr_fields) if layout == ITEMS else []
        config = named_columns.table_config(
            self._items, setting, attributes, list(fields.values()), self._settings.field_delimiter
        )
        if config is None:
            for path in self.paths(setting):
                yield from self._by_position(path, layout)
            return
        if "weight" not in attributes and not (layout == ITEMS and self._settings.in_memory):
            fields["weight"] = "weight"
        for rows in named_columns.read_rows(config, list(fields.values())):
            if len(rows.sequences):
                lines = _TableLines(rows.file, pa.nulls(len(rows.sequences)), rows.sequences)
                cells = {name: rows.keys[f] for name, f in fields.items() if f in rows.keys}
                yield lines, cells, rows.table.select(attributes) if attributes else None

    def _by_position(self, path: str, layout: tuple[str, ...]) -> Iterator["_Block"]:
        header = None
        for lines in _read_lines(path):
            if header is None:
                header, lines = self._header(lines, layout), lines.after_first()
            if len(lines.numbers):
                delimiter, titles, places = header
                pieces = split(lines.text, CellFormat(delimiter.encode()), places.values())
                lines.require(
                    pieces.counts == len(titles),
                    f"it does not have the header's {len(titles)} columns, split on {delimiter!r}",
                )
                cells = {}
                for (column, at), values in zip(
                    places.items(), pieces.columns.columns, strict=True
                ):
                    is_integer = column.endswith(":int64") and ":int" in titles[at]
                    kind = pa.int64() if is_integer else pa.string()
                    cells[column.partition(":")[0]] = convert(values, kind)[0]
                text = cells.get("feature")
                yield lines, cells, None if text is None else self._attributes(lines, text)

    def _header(
        self, lines: "_TableLines", layout: tuple[str, ...]
    ) -> tuple[str, list[str], dict[str, int]]:
        """The delimiter, the columns' titles, and the place of each that is read."""
        text = lines.text[0].as_py()
        # EasyRec splits on TAB whatever field_delimiter says, except on one of its platforms.
        delimiter = "\t" if "\t" in text else self._settings.field_delimiter or "\t"
        cells = [cell.strip().lower() for cell in text.split(delimiter)]
        places = {column: at for at, column in enumerate(layout)}
        if self._settings.in_memory:
            places = {
                column: next((at for at, c in enumerate(cells) if c.startswith(name)), usual)
                for column, name, usual in ((ITEMS[0], "id", 0), (ITEMS[2], "feature", 2))
            }
            fits = max(places.values()) < len(cells)
        else:
            types = [cell.partition(":")[2].strip() for cell in cells]
            fits = len(cells) == len(layout) and all(
                column.endswith(_ALIKE_TYPES.get(kind, kind))
                or (kind == "string" and column.endswith("int64"))
                for column, kind in zip(layout, types, strict=True)
            )
        if not fits or cells[places[layout[0]]].lstrip("-").isdigit():
            attributes = self._settings.attr_fields if layout == ITEMS else ()
            fields = dict.fromkeys([*self._id_fields(layout).values(), *attributes])
            raise lines.error(
                0,
                f"the first line must be a header such as {' '.join(layout)}: those columns in "
                f"that order, split on TAB and without quotes. Or it must name {', '.join(fields)}",
            )
        return delimiter, cells, places

    def _attributes(self, lines: "_TableLines", text: pa.Array) -> pa.Table:
        settings, rows = self._settings, np.arange(len(text))
        checked = self._checker.check(Chunk(text.fill_null(""), rows), rows, None, len(rows))
        checked = self._spellings.judge(checked)
        if len(bad := np.flatnonzero(checked.codes)):
            verdict = checked.verdicts[checked.codes[bad[0]] - 1]
            raise lines.error(
                bad[0],
                f"attribute {verdict.field!r}: {verdict.reason}"
                if verdict.field
                else f"{verdict.reason} for the {len(settings.attr_fields)} attr_fields, split "
                f"on the attr_delimiter {settings.attr_delimiter!r}",
            )
        return checked.table


@dataclass(frozen=True)
class _TableLines:
    path: str
    text: pa.Array
    #: From 1, as editors count.
    numbers: np.ndarray

    def after_first(self) -> "_TableLines":
        return _TableLines(self.path, self.text[1:], self.numbers[1:])

    def require(self, holds: Bools, complaint: str) -> None:
        if not holds.all():
            raise self.error(holds.argmin(), complaint)

    def error(self, row: int | np.integer, complaint: str) -> SourceError:
        text = self.text[int(row)].as_py()
        shown = f" The line begins {text[:_SHOWN_CHARACTERS]!r}." if text else ""
        return SourceError(f"{self.path}:{self.numbers[row]}: {complaint}.{shown}")


#: Some rows, their ids and weights by the layout's names, and for items their attributes.
_Block = tuple[_TableLines, dict[str, pa.Array], pa.Table | None]


def _read_lines(path: str) -> Iterator[_TableLines]:
    """Blocks of the lines that are not blank."""
    try:
        for records in TextFile(path, DatasetConfig()).all_records(_LINES):
            text, invalid = convert(records.array().cast(pa.binary()), pa.string())
            if invalid is not None:
                _TableLines(path, text, records.lines).require(~invalid, "this is not UTF-8 text")
            filled = ~to_bools(pc.match_substring_regex(text, _LINES.blank))
            if filled.any():
                text = pc.ascii_rtrim(text.filter(filled), "\r\n")
                yield _TableLines(path, text, records.lines[filled])
    except (OSError, DecompressionError) as error:
        raise SourceError(f"Cannot read the sampler's table {path!r}: {error}.") from error


def _ids(
    lines: _TableLines, name: str, cells: pa.Array, may_be_text: bool
) -> tuple[np.ndarray, bool]:
    """Their keys, and whether any is not a whole number."""
    if may_be_text and cells.type == pa.string():
        lines.require(to_bools(pc.not_equal(cells, "")), f"the {name} is empty")
        keys, is_text = keys_of(cells)
        return keys, bool(is_text.any())
    ids = convert(cells, pa.int64())[0]
    lines.require(
        to_bools(ids.is_valid()),
        f"the {name} is not a whole number. Ids that are text need a STRING input field, and a "
        "header that does not declare them as integers",
    )
    return ids.to_numpy(), False


def _weights(lines: _TableLines, cells: dict[str, pa.Array]) -> np.ndarray:
    if "weight" not in cells:
        return np.ones(len(lines.numbers))
    weights = convert(cells["weight"], pa.float64())[0].to_numpy(zero_copy_only=False)
    lines.require(np.isfinite(weights) & (weights >= 0), "the weight is not a number of 0 or more")
    return weights
