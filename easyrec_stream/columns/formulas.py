"""Keeps a spreadsheet from running the text cells of a CSV file as formulas."""

from typing import Any

import pyarrow.compute as pc

NOTICE = (
    "Text that begins with =, +, - or @ is written with ' before it, so that a spreadsheet does "
    "not run it."
)
# A spreadsheet ignores a leading tab or carriage return, and runs what follows.
_FORMULA = r"[\t\r]*[=+\-@]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def escaped(cells: Any) -> Any:
    """Puts ' before each formula, and before what looks escaped, so that it can be undone."""
    runs = pc.and_not(
        pc.match_substring_regex(cells, f"^'*{_FORMULA}"), pc.match_substring_regex(cells, _NUMBER)
    )
    if not pc.any(runs).as_py():
        return cells
    return pc.if_else(runs, pc.replace_substring_regex(cells, "^", "'", max_replacements=1), cells)


def unescaped(cells: Any) -> Any:
    return pc.replace_substring_regex(cells, f"^'('*{_FORMULA})", r"\1", max_replacements=1)
