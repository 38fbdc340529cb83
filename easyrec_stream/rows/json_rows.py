"""Makes rows of JSON objects, such as Kafka's messages and the lines of a file.

A nested value is named by its dotted path.

Python's parser defines what a value means. It also learns the keys and types in use. Arrow's
parser, which is several times faster, then reads every chunk that has only those keys and types.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from easyrec_stream.columns.names import SPELLINGS, loose, nested_members, path_starts
from easyrec_stream.columns.values import is_list, member
from easyrec_stream.rows.absent import NOT_AN_OBJECT, AbsentFields
from easyrec_stream.rows.change_logs import TELLING_KEYS, refuse_change_log
from easyrec_stream.rows.chunk import Fault, add_fault
from easyrec_stream.rows.json_cells import (
    IntegerText,
    RealText,
    cell_bytes,
    for_field,
    joined_text,
    parse_object,
    takes_ids,
)
from easyrec_stream.rows.schema import Schema
from easyrec_stream.rows.typed_columns import flattened

_MAX_KEYS = 4096
_MAX_DEPTH = 4
#: `"key": null`, backwards. A search is much faster for a pattern that starts with a fixed word.
_NULL_BACKWARDS = re.compile(rb'llun\s*:\s*"([^"\\]*)"(?!\\)')


_TYPES = {IntegerText: pa.int64(), RealText: pa.float64(), str: pa.string(), bool: pa.bool_()}


class JsonRows:
    """Parses JSON objects into the config's columns. Thread-safe."""

    def __init__(
        self, schema: Schema, topic: str, renames: Mapping[str, str] | None = None
    ) -> None:
        """`renames` gives the field for a key's loose name."""
        self._topic, self._renames = topic, renames or {}
        self._fields = {field.name: field for field in schema.plain}
        self._columns = schema.columns
        self._by_spelling = [{form(name): name for name in schema.columns} for form in SPELLINGS]
        self._path_starts = path_starts([*schema.columns, *self._renames])
        self._reals = {f.name for f in schema.plain if pa.types.is_floating(f.type)}
        self._separators = {field.name: field.separators for field in schema.plain}
        self._absent = AbsentFields(schema, topic)
        #: For each column, the loose names of the objects that hold it if its name is a path.
        own = set(map(loose, schema.columns))
        self._parents = {name: _prefixes(name, r"\.") - own for name in schema.columns}
        #: For each column, the objects that might hold it, as `user` might hold `user_id`.
        self._holders = {name: _prefixes(name, r"[\W_]") for name in schema.columns}
        for key, name in self._renames.items():
            self._holders.setdefault(name, set()).update(path_starts([key]))
        #: The keys and types of the last chunk that Python parsed.
        self._learned: dict[str, pa.DataType] = {}

    def __call__(self, objects: list[bytes]) -> tuple[pa.Table, dict[int, Fault]]:
        """Returns a row for each object, and the faults for a `Chunk`."""
        texts = [text.strip(b" \t\r\n") for text in objects]
        faults: dict[int, Fault] = {}
        table = self.parse_quickly(texts)
        return self.parse(texts, faults) if table is None else table, faults

    def parse(self, texts: list[bytes], faults: dict[int, Fault]) -> pa.Table:
        objects = [parse_object(text, place, faults) for place, text in enumerate(texts)]
        outer = dict.fromkeys(key for each in objects for key in each)
        if not outer.keys().isdisjoint(TELLING_KEYS):
            for each in objects:
                refuse_change_log(each, self._topic)
        learned = {
            key: _type([each.get(key) for each in objects])
            for key in outer
            if (len(outer) <= _MAX_KEYS or self._column(key)) and _is_utf8(key)
        }
        keys = self._add_paths(objects, outer)
        cells: dict[str, list[Any]] = {}
        # Where a row has both "ID" and "id", the config's own spelling wins.
        closer: dict[str, set[str]] = {}
        for (distance, name), key in sorted((self._match(key), key) for key in keys):
            if name:
                found = [each.get(key) for each in objects]
                others = closer.setdefault(name, set())
                if others and SPELLINGS[distance] is loose:
                    # Beside a null "user_id", a key such as "userId" may mean something else.
                    found = [each.get(key) if others.isdisjoint(each) else None for each in objects]
                others.add(key)
                earlier = cells.get(name, found)
                cells[name] = [b if a is None else a for a, b in zip(earlier, found, strict=True)]
        self._learned = {
            key: kind
            for key, kind in learned.items()
            if kind is not None
            and all(self._is_exact(".".join(at), each) for at, each in self._routes({key: kind}))
        }
        self._check_absent(objects, keys, closer, texts, faults)
        columns = {}
        for name in self._columns:
            field = self._fields.get(name)
            needs_work = (list, dict, RealText) if field and takes_ids(field) else (list, dict)
            column = [
                self._text(cell, name, place, texts, faults) if type(cell) in needs_work else cell
                for place, cell in enumerate(cells.get(name, [None] * len(texts)))
            ]
            columns[name] = pa.array([cell_bytes(cell) for cell in column], pa.binary())
        return pa.table(columns)

    def parse_quickly(self, texts: list[bytes]) -> pa.Table | None:
        """The rows that `parse` would give, or None if that is not certain."""
        learned = self._learned
        routes = [(self._column(".".join(route)), route) for route, _ in self._routes(learned)]
        keys = {name: route for name, route in routes if name}
        if not keys or len(keys) < sum(name is not None for name, _ in routes):
            return None
        # With these braces no object can span two texts, so equal counts mean one in each.
        array = pa.array(texts, pa.binary())
        if not pc.all(pc.and_(pc.starts_with(array, "{"), pc.ends_with(array, "}"))).as_py():
            return None
        data = b"\n".join([*texts, b""])
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(pa.schema(learned), unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except (pa.ArrowException, UnicodeError):
            return None
        if len(table) != len(texts):
            return None
        if self._may_be_blocked(table, learned):
            return None
        columns = dict.fromkeys(self._columns, pa.nulls(len(texts)))
        for name, (key, *inner) in keys.items():
            columns[name] = member(table[key].combine_chunks(), inner)
        if self._may_lack_keys(columns, keys, learned, data):
            return None
        for name, column in columns.items():
            if is_list(column.type):
                columns[name], misread = flattened(self._fields[name], column)
                if misread:
                    return None
        return pa.table(columns)

    def _may_be_blocked(self, table: pa.Table, learned: dict[str, pa.DataType]) -> bool:
        """Whether a dotted path of some row leads through a value that is not an object."""
        parents = set().union(*self._parents.values())
        return bool(parents) and any(
            member(table[route[0]], route[1:]).null_count < len(table)
            for route, kind in self._routes(learned)
            if not pa.types.is_struct(kind) and loose(".".join(route)) in parents
        )

    def _may_lack_keys(
        self,
        columns: dict[str, pa.Array],
        routes: dict[str, tuple[str, ...]],
        learned: dict[str, pa.DataType],
        data: bytes,
    ) -> bool:
        """Whether a required key may be absent. Arrow gives null for it, so nulls are counted."""
        doubtful = [n for n in columns if columns[n].null_count and self._absent.is_required(n)]
        if not doubtful:
            return False
        written = Counter(_NULL_BACKWARDS.findall(data[::-1]))
        uses = Counter(_key_names(pa.struct(learned)))
        for name in doubtful:
            route, nulls = routes.get(name, ()), 0
            for depth, key in enumerate(route, 1):
                counts = depth == len(route) or loose("".join(route[:depth])) in self._holders[name]
                if counts and uses[key] == 1:
                    nulls += written[key.encode()[::-1]]
            if nulls != columns[name].null_count:
                return True
        return False

    def _check_absent(
        self,
        objects: list[dict[str, Any]],
        keys: list[str],
        spellings: dict[str, set[str]],
        texts: list[bytes],
        faults: dict[int, Fault],
    ) -> None:
        """Adds the faults of rows that lack a column. `spellings` has the keys of each."""
        outer = [(key, form) for key in keys if (form := loose(key)) in self._path_starts]
        lacking: dict[int, list[str]] = defaultdict(list)
        for name in self._columns:
            is_required, own = self._absent.is_required(name), spellings.get(name, set())
            parents = [key for key, form in outer if form in self._parents[name]]
            if not (is_required or parents):
                continue
            holders = [key for key, form in outer if form in self._holders[name]]
            for place, each in enumerate(objects):
                if not each.keys().isdisjoint(own):
                    continue
                if any(not isinstance(each.get(key), dict | None) for key in parents):
                    fault = Fault(NOT_AN_OBJECT, texts[place], name, only_in=(name,))
                    add_fault(faults, place, fault)
                elif is_required and not any(each.get(key, "") is None for key in holders):
                    lacking[place].append(name)
        advice: dict[str, str] = {}
        for place, names in lacking.items():
            if objects[place] and names[0] not in advice:
                advice[names[0]] = self._absent.advice(names[0], self._unread(objects[place]))
            fault = self._absent.fault(names, texts[place], advice.get(names[0], ""))
            add_fault(faults, place, fault)
        if unseen := [name for name in self._columns if name not in spellings]:
            self._absent.mention_similar(unseen, self._unread(next(filter(None, objects), {})))

    def _unread(self, found: dict[str, Any]) -> list[str]:
        return [path for path in dict.fromkeys(_paths(found)) if not self._column(path)]

    def _add_paths(self, objects: list[dict[str, Any]], outer: Iterable[str]) -> list[str]:
        """Gives nested values that may be wanted a key of their own, and returns all the keys."""
        keys = list(outer)
        for key in keys:  # The loop appends to `keys`, and so reaches deeper levels.
            if loose(key) in self._path_starts:
                paths: dict[str, None] = {}
                for each in objects:
                    if type(inner := each.get(key)) is dict:
                        for name, value in inner.items():
                            paths[path := f"{key}.{name}"] = None
                            each.setdefault(path, value)
                known = set(keys) if paths else ()
                keys += [path for path in paths if path not in known]
        return keys

    def _routes(
        self, members: dict[str, pa.DataType]
    ) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
        """The keys that lead to each value that `_add_paths` would name, and its type."""
        return nested_members(map(pa.field, members, members.values()), self._path_starts)

    def _column(self, key: str) -> str | None:
        return self._match(key)[1]

    def _match(self, key: str) -> tuple[int, str | None]:
        """The index in SPELLINGS of the key's closest match, and the column that it matches."""
        key = self._renames.get(loose(key), key) if self._renames else key
        for distance, (form, names) in enumerate(zip(SPELLINGS, self._by_spelling, strict=True)):
            if name := names.get(form(key)):
                return distance, name
        return len(SPELLINGS), None

    def _is_exact(self, key: str, kind: pa.DataType) -> bool:
        """Whether Arrow can read the key as `kind` with no change to what a column holds."""
        name = self._column(key)
        if name is None:
            return True
        if kind == pa.float64():
            return name in self._reals
        depth = 0
        while is_list(kind):
            kind, depth = kind.value_type, depth + 1
        plain = kind != pa.float64() and not pa.types.is_struct(kind)
        field = self._fields.get(name)
        if depth and field and field.type != pa.string():
            return False  # Only the Python parser reports what is wrong with such a list.
        return plain and depth <= len(self._separators.get(name, []))

    def _text(
        self, cell: Any, name: str, place: int, texts: list[bytes], faults: dict[int, Fault]
    ) -> bytes | None:
        try:
            if field := self._fields.get(name):
                cell = for_field(cell, field)
            return joined_text(cell, self._separators.get(name, []))
        except ValueError as error:
            add_fault(faults, place, Fault(str(error), texts[place], name, only_in=(name,)))
            return None


def _prefixes(name: str, separator: str) -> set[str]:
    return {loose(name[: match.start()]) for match in re.finditer(separator, name)}


def _paths(members: dict[str, Any], depth: int = _MAX_DEPTH) -> Iterator[str]:
    for key, value in members.items():
        if depth and isinstance(value, dict):
            yield from (f"{key}.{rest}" for rest in _paths(value, depth - 1))
        else:
            yield key


def _key_names(kind: pa.DataType) -> Iterator[str]:
    """The keys at every depth."""
    while is_list(kind):
        kind = kind.value_type
    for each in kind if pa.types.is_struct(kind) else ():
        yield each.name
        yield from _key_names(each.type)


def _is_utf8(key: str) -> bool:
    """JSON can spell half of a surrogate pair, which Arrow cannot take as a name."""
    return key.isascii() or not re.search("[\ud800-\udfff]", key)


def _type(cells: list[Any], depth: int = 0) -> pa.DataType | None:
    """The Arrow type that all the cells have, if there is one."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {IntegerText, RealText}:
        return pa.float64()
    if len(kinds) > 1 or depth > _MAX_DEPTH:
        return None
    if kinds == {list}:
        inner = _type([item for cell in cells if cell for item in cell], depth + 1)
        return None if inner is None else pa.list_(inner)
    if kinds == {dict}:
        objects = [cell for cell in cells if cell]
        keys = {key for each in objects for key in each}
        if len(keys) > _MAX_KEYS // 16 or not all(key.isascii() for key in keys):
            return None
        members = {key: _type([each.get(key) for each in objects], depth + 1) for key in keys}
        return pa.struct({key: kind for key, kind in members.items() if kind is not None})
    return _TYPES[kinds.pop()] if kinds else pa.string()
