"""Finds the config's columns among a file's."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set

from easyrec_stream.config.fields import expand_names
from easyrec_stream.errors import ConfigError, suggest

_RENAMING = " For a column of another name, set data_config.rename_columns."


def loose(name: str) -> str:
    """`User ID` and `user_id` are one name."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def parse_renames(settings: Iterable[str]) -> dict[str, str]:
    """`data_config.rename_columns`, as each loose name in a file with its input field."""
    renames: dict[str, str] = {}
    for setting in settings:
        old, _, new = (part.strip() for part in setting.rpartition("="))
        olds, news = expand_names([old]), expand_names([new])
        if not (old and new) or len(olds) != len(news):
            raise ConfigError(
                f"data_config.rename_columns has {setting!r}. Write the file's name and then the "
                'field\'s, as in "click=label" or "I[1-13]=F[1-13]".'
            )
        for name, field in zip(olds, news, strict=True):
            if renames.setdefault(loose(name), field) != field:
                raise ConfigError(f"data_config.rename_columns renames {name!r} twice. Keep one.")
    return renames


def renamed(names: Sequence[str], renames: Mapping[str, str]) -> Sequence[str]:
    return [renames.get(loose(name), name) for name in names] if renames else names


def find_columns(path: str, names: Sequence[str], columns: Sequence[str]) -> dict[str, int]:
    """The place in `names` of each of `columns` that is there. The closest spelling wins."""
    places: dict[str, int] = {}
    for loosen in str, str.casefold, loose:
        free: dict[str, list[int]] = {}
        for place in sorted(set(range(len(names))) - set(places.values())):
            free.setdefault(loosen(names[place]), []).append(place)
        for column in columns:
            found = [] if column in places else free.pop(loosen(column), [])
            if len(found) > 1:
                raise ConfigError(
                    f"Columns {found[0] + 1} and {found[1] + 1} of {path!r} are both named "
                    f"{column!r}. Rename one."
                )
            if found:
                places[column] = found[0]
    return places


def require_columns(
    path: str, names: Sequence[str], columns: Sequence[str], optional: Set[str], advice: str = ""
) -> dict[str, int]:
    places = find_columns(path, names, columns)
    if missing := [name for name in columns if name not in places and name not in optional]:
        others = [name for place, name in enumerate(names) if place not in places.values()]
        advice = advice or suggest(missing[0], others) + (_RENAMING if others else "")
        raise ConfigError(
            f"{path!r} has no column {shortened(missing)}. It has {shortened(names)}.{advice}"
        )
    return places


def shortened(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:12])
    return shown + (", ..." if len(names) > 12 else "")
