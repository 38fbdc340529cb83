"""How commands print their results."""

import json
from typing import IO

from easyrec_stream.logs import printable


def show(*lines: str, file: IO[str] | None = None) -> None:
    """Prints each line at once, with the control characters of users' text escaped."""
    for line in lines:
        print(printable(line), file=file, flush=True)


def show_json(document: object) -> None:
    print(json.dumps(document, indent=2))
