"""Finds the config's columns among a source's, by one rule for files, topics and snapshots."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa

from easyrec_stream.errors import ConfigError, first_few


def folded(name: str) -> str:
    return name.strip().casefold()


def loose(name: str) -> str:
    """The name without case and punctuation, so that `User ID` matches `user_id`."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


#: The forms in which names are compared, closest first.
SPELLINGS: tuple[Callable[[str], str], ...] = (str, folded, loose)


def shortened(names: Sequence[str], most: int = 12) -> str:
    """The first names, quoted for a message."""
    return first_few((repr(name[:40]) for name in names), most, ", ")


def path_starts(columns: Sequence[str]) -> set[str]:
    """The `loose` names of the objects that may hold a column, as `user` may hold `user.id`."""
    return {name[:end] for name in map(loose, columns) for end in range(1, len(name))}


def nested_members(
    members: Iterable[pa.Field], starts: set[str], *route: str
) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    """The names that lead to each member, and its type. Only structs in `starts` are opened."""
    for member in members:
        own = (*route, member.name)
        yield own, member.type
        if pa.types.is_struct(member.type) and loose(".".join(own)) in starts:
            yield from nested_members(member.type, starts, *own)


def column_routes(schema: pa.Schema, columns: Sequence[str]) -> list[tuple[str, ...]]:
    """The schema's columns, and the members of structs that may be among the other `columns`."""
    outer = set(map(loose, schema.names))
    starts = path_starts([name for name in columns if loose(name) not in outer])
    return [route for route, _ in nested_members(schema, starts)]


def find_columns(
    source: str, names: Sequence[str], columns: Sequence[str], share: bool = False
) -> dict[str, int]:
    """The place in `names` of each of `columns` that is there. The closest spelling wins.

    With `share`, columns that differ only in case may be read from the same place.
    """
    places: dict[str, int] = {}
    for spelling in SPELLINGS:
        shared = share and spelling is folded
        free: dict[str, list[int]] = {}
        for place in sorted(set(range(len(names))) - set(() if shared else places.values())):
            free.setdefault(spelling(names[place]), []).append(place)
        for column in columns:
            found = [] if column in places else free.get(spelling(column), [])
            if len(found) > 1:
                raise ConfigError(
                    f"Columns {found[0] + 1} and {found[1] + 1} of {source!r} are both named "
                    f"{column!r}. Rename one."
                )
            if found:
                places[column] = found[0] if shared else found.pop()
    return places
