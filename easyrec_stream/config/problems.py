"""A config's problems, and the lines of its file that they refer to."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass

from google.protobuf.message import Message

from easyrec_stream.config.messages import walk
from easyrec_stream.errors import ConfigError, first_few
from easyrec_stream.logs import printable

_MAX_SHOWN = 50
#: What a check of one block yields: the name of the setting at fault in it, and a message.
Findings = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Problem:
    """One mistake. `located` finds its line from `path`; only the parser gives `line` itself."""

    text: str
    #: The setting at fault, such as `data_config.input_fields[2].default_val`.
    path: str = ""
    line: int | None = None


def raised_by(path: str, function: Callable[..., object], *arguments: object) -> Iterator[Problem]:
    """The ConfigError that the call raises, if any, as a problem of the setting at `path`."""
    try:
        function(*arguments)
    except ConfigError as error:
        yield Problem(str(error), path)


@dataclass(frozen=True)
class _Loaded:
    """A config, a copy from before any override, and the line of each setting in its file."""

    config: Message
    as_loaded: Message
    file: str
    lines: Mapping[str, int]


# A message can hold no attribute and no weak reference, and a field for this would make equal
# configs differ. So the last few that were loaded are remembered here.
_loaded: deque[_Loaded] = deque(maxlen=16)


def remember(config: Message, file: str, lines: Mapping[str, int]) -> None:
    _loaded.appendleft(_Loaded(config, deepcopy(config), file, lines))


def remember_made(config: Message, blocks: Iterable[str], origin: str) -> None:
    """These blocks were made from the setting `origin`, so their problems get its line."""
    if source := next((each for each in tuple(_loaded) if each.config is config), None):
        made = dict.fromkeys(blocks, source.lines.get(origin, 0))
        lines = {k: v for k, v in source.lines.items() if k.rpartition(".")[0] not in made}
        remember(config, source.file, lines | made)


def located(config: Message, problems: Iterable[Problem]) -> list[str]:
    """Each problem as a line of text, prefixed with its file and line where those are known."""
    problems = list(dict.fromkeys(problems))
    recent = tuple(_loaded) if problems else ()
    source = next((each for each in recent if each.config is config), None)
    source = source or next((each for each in recent if each.config == config), None)
    if source is None:
        return described(problems)
    changed = {path for path, _ in _values(config) - _values(source.as_loaded)}
    placed = [
        Problem(problem.text, line=_line(source.lines, problem.path))
        if problem.path not in changed
        else Problem(f"{problem.text} (Set by an override.)")
        for problem in problems
    ]
    return described(placed, source.file)


def described(problems: Iterable[Problem], file: str = "") -> list[str]:
    texts = []
    for problem in sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0):
        place = file
        if problem.line:
            place = f"{file}:{problem.line}" if file else f"line {problem.line}"
        texts.append(printable(f"{place}: {problem.text}" if place else problem.text))
    return texts


def config_error(texts: list[str]) -> ConfigError:
    if len(texts) == 1:
        return ConfigError(texts[0])
    shown = first_few(texts, _MAX_SHOWN, "\n  ")
    return ConfigError(f"The config has {len(texts)} problems:\n  {shown}")


def _line(lines: Mapping[str, int], path: str) -> int | None:
    """The line of the setting, or else of the nearest block around it."""
    while path and path not in lines:
        path = re.sub(r"(\[\d+\]|\.?[^.]*?)$", "", path, count=1)
    return lines.get(path)


def _values(config: Message) -> set[tuple[str, str]]:
    plain = (setting for setting in walk(config) if not setting.field.message_type)
    return {(path, repr(value)) for setting in plain for path, value in setting.items()}
