"""The package's log: users' text cannot forge a line in it, and it can be written as JSON."""

import contextlib
import datetime
import functools
import json
import logging
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

PACKAGE = "easyrec_stream"
# What a URL may carry: user:password@, OSS's bucket\x01id=..\x02key=.. (also when escaped), or a
# signed query. A glob's `?` is followed by no `name=`.
_CREDENTIALS = re.compile(
    r"(?<=://)[^/\s]*@|(?:\x01|\\x01|\\001)(?:id|key|host|role_arn|token)=[^/\s'\"]*"
    r"|\?[\w.-]+=[^\s'\",]*"
)


def without_credentials(text: str) -> str:
    """`text` without the keys and passwords that the URLs in it carry."""
    head, mark, rest = text.partition("://")
    return head + _CREDENTIALS.sub("", mark + rest)


def _hidden(value: object) -> object:
    text = str(value)
    return value if (safe := without_credentials(text)) == text else safe


def printable(text: str) -> str:
    """`text` with control characters and invisible characters written as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class Lines:
    """A log argument of several lines. In any other argument, a line break is escaped."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._text = "\n".join(map(printable, lines))

    def __str__(self) -> str:
        return self._text


class _Escaped:
    """Stands in for a log argument, under both %s and %r."""

    def __init__(self, value: object) -> None:
        # An error's own further lines are indented. Any other line break is users' text.
        is_error = isinstance(value, Exception)
        lines = re.split(r"\n(?=  )", str(value)) if is_error else [str(value)]
        self._str, self._repr = str(Lines(lines)), printable(repr(value))

    def __str__(self) -> str:
        return self._str

    def __repr__(self) -> str:
        return self._repr


def escape_arguments() -> None:
    """Escapes control characters in this package's log records, whichever handler they go to.

    A filter would not do: one on the package's logger never sees the records of its modules.
    """
    make_record = logging.getLogRecordFactory()

    def escaped(value: object) -> object:
        value = _hidden(value)
        is_safe = isinstance(value, Lines) or (str(value) + repr(value)).isprintable()
        return value if is_safe else _Escaped(value)

    def make_escaped(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if str(record.name).partition(".")[0] == PACKAGE:
            record.msg = str(Lines(str(record.msg).split("\n")))
            if isinstance(record.args, tuple):
                record.args = tuple(map(escaped, record.args))
        return record

    logging.setLogRecordFactory(make_escaped)


@functools.cache
def hide_credentials() -> None:
    """Removes credentials from all log records and tracebacks, since other libraries show paths."""
    make_record = logging.getLogRecordFactory()

    def make_hidden(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if not record.args:
            record.msg = _hidden(record.msg)
        elif isinstance(record.args, tuple):
            record.args = tuple(map(_hidden, record.args))
        if record.exc_info:
            record.exc_text = _traceback(record.exc_info[1])
        return record

    logging.setLogRecordFactory(make_hidden)
    # A program's own hooks stay.
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = lambda kind, error, trace: print(_traceback(error), file=sys.stderr)
    if threading.excepthook is threading.__excepthook__:
        threading.excepthook = _print_thread_failure


def _print_thread_failure(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is not SystemExit:
        print(
            f"Exception in {failure.thread}:",
            _traceback(failure.exc_value),
            sep="\n",
            file=sys.stderr,
        )


def _traceback(error: BaseException | None) -> str:
    return "".join(map(without_credentials, traceback.format_exception(error))).rstrip()


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return level + record.getMessage()


class JsonFormatter(logging.Formatter):
    """Writes one object per line. A record adds keys of its own with `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        entry = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = _traceback(record.exc_info[1])
        return json.dumps(entry | getattr(record, "fields", {}))


@contextlib.contextmanager
def quiet(level: int) -> Iterator[None]:
    """Drops the package's messages below `level`, those of other threads too."""
    log = logging.getLogger(PACKAGE)
    before = log.level
    log.setLevel(max(level, log.getEffectiveLevel()))
    try:
        yield
    finally:
        log.setLevel(before)


def log_to_stderr(as_json: bool) -> None:
    hide_credentials()
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if as_json else TextFormatter())
    log = logging.getLogger(PACKAGE)
    log.handlers[:] = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False
