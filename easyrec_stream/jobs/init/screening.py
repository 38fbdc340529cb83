"""The label, and the reasons to leave a column out."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from easyrec_stream.errors import ConfigError
from easyrec_stream.features import cells
from easyrec_stream.jobs.init.values import CODE, ENTITY, Values
from easyrec_stream.metrics.exact import Scored

_LEAK_AUC = 0.98
#: A leak can be detected only with this many rows of each class.
_LEAK_ROWS = 10
#: A pattern that chance gives less often than this is a leak, or a suspected one.
_SURE, _SUSPECT = 1e-4, 0.02
_TIME = r"(time|timestamp|stamp|ts|at|date|day|hour|dt|ds)"
_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ].*)?$|^20\d\d[01]\d[0-3]\d$"
_MONTH = r"(?i)^(\d\d?[ -])?(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[ -].*\d\d$"
#: Such as 14102100, "09 13, 2009" and 3/1/26. These are times only under a name that says so.
_LOOSE_DATE = r"^(20)?\d\d[01]\d[0-3]\d(\d\d)*$|\d\D.*\b(19|20)\d\d\b|^\d+[-/.]\d+[-/.]\d"
#: Days since 1900, as spreadsheets store a date.
_SERIAL_DATE = r"^4\d{4}(\.\d+)?$"
#: From 1990 to 2040, in Unix seconds.
_EPOCHS = (6.3e8, 2.2e9)
#: As a spreadsheet shows a number. The second tells it from a list such as 101,202.
_FORMATTED = r"^[-(]?\p{Sc}? ?-?\d+([,.'’\p{Zs}]\d{3})*([.,]\d+)?(\p{Zs}?[%\p{Sc}]| \pL{1,3})?\)?$"
_SURELY_FORMATTED = r"[%\p{Sc}\pL(]|^-?\d\d?\D\d{3}"
_DECIMAL = r"^[-+]?\p{Nd}+([.\x{FF0E}]\p{Nd}+)?$"
_NOT_FINITE = r"(?i)^[-+]?(nan|inf|infinity)$"


@dataclass(frozen=True)
class Label:
    name: str
    note: str
    input_type: str
    is_regression: bool
    #: For each sampled row. In regression, whether it is above the usual value.
    positive: np.ndarray


def infer_label(column: Values) -> Label:
    if (numbers := column.numbers) is None:
        examples = [text[:40] for text in pc.unique(column.text)[:3].to_pylist()]
        raise ConfigError(
            f"The label {column.name!r} holds values such as {examples}. It must be 0 and 1, true "
            "and false, or a number to predict. Write a column of those, with a row for each item "
            "that was shown."
        )
    known = numbers[~np.isnan(numbers)]
    low, high = known.min(), known.max()
    is_regression = low < 0 or high > 1
    if is_regression and len(np.unique(known)) == 2:
        raise ConfigError(
            f"The label {column.name!r} is {low:g} or {high:g}. For two classes, write them as 0 "
            "and 1."
        )
    note = f"from {low:g} to {high:g}" if is_regression else f"{known.mean():.1%} positive"
    if low == high:
        note = f"always {low:g} in the sample, so no column could be tested for leaking it"
    if missing := len(numbers) - len(known):
        note += f"; {missing:,} are empty, and are rejected unless you give it a default_val"
    kind = "INT32" if column.is_whole and not is_regression else "FLOAT"
    positive = numbers > (known.mean() if is_regression else 0.5)
    return Label(column.name, note, kind, is_regression, positive)


def why_left_out(column: Values, is_list: bool, label: Label) -> str | None:
    if not column.codes.any() and not column.declared.varies:
        return "it is the same in every sampled row" if len(column.filled) else "it is always empty"
    if why := _leak(column, label):
        return f"it leaks the label, as {why}"
    if _is_time(column):
        return "it is a time, and later rows will have times that training never saw"
    if column.numbers is None and not column.declared.separator and (why := _unreadable(column)):
        return why
    if not is_list and _is_row_id(column):
        return "it is a row id, with a different value in each row"
    return None


def suspected_leak(column: Values, label: Label) -> str | None:
    """A sign of a leak that an honest column may show too."""
    positive, is_set = label.positive, _is_set(column)
    if label.is_regression:
        return None
    if _chance(is_set, positive) < _SUSPECT:
        return "it is set only in positive rows"
    if column.codes.max() == 1 and min(_chance(positive, e) for e in (is_set, ~is_set)) < _SURE:
        return "it has the same value in all positive rows"
    return None


def held_out_auc(codes: np.ndarray, positive: np.ndarray) -> float:
    """Each half of the rows is scored by the share of positives that its code has in the other."""
    scores, prior = np.zeros(len(codes)), positive.mean()
    half = np.random.default_rng(0).random(len(codes)) < 0.5
    for known in (half, ~half):
        hits, rows = (
            np.bincount(codes[known], weights, codes.max() + 1)
            for weights in (positive[known], None)
        )
        scores[~known] = ((hits + prior) / (rows + 1))[codes[~known]]
    return _auc(scores, positive)


def _leak(column: Values, label: Label) -> str | None:
    positive, numbers = label.positive, column.numbers
    if min(positive.sum(), (~positive).sum()) < _LEAK_ROWS:
        return None
    auc = held_out_auc(column.codes, positive)
    if numbers is not None:
        ranked = _auc(np.nan_to_num(numbers, nan=np.nanmin(numbers) - 1), positive)
        auc = max(auc, ranked, 1 - ranked)
    if auc >= _LEAK_AUC:
        return f"alone it has an AUC of {auc:.3f}"
    # Such as a purchase or its price, which only a click can lead to.
    if not label.is_regression and _chance(_is_set(column), positive) < _SURE:
        return "it is set only in positive rows"
    return None


def _is_set(column: Values) -> np.ndarray:
    """The rows that do not have the most common value, which may be empty, 0 or "no"."""
    codes = column.codes
    if column.numbers is not None:
        codes = np.unique(np.nan_to_num(column.numbers), return_inverse=True)[1]
    return codes != np.bincount(codes).argmax()


def _chance(rows: np.ndarray, flags: np.ndarray) -> float:
    """How likely it is that all these rows are flagged by chance; 1 if they are not all flagged."""
    return flags.mean() ** rows.sum() if flags[rows].all() else 1


def _is_time(column: Values) -> bool:
    if column.declared.kind == "id" or column.is_named(ENTITY, CODE):
        return False
    if column.all(f"{_DATE}|{_MONTH}") or (column.is_named(_TIME) and column.all(_LOOSE_DATE)):
        return True
    if column.is_named("(date|day)") and column.all(_SERIAL_DATE):
        return True
    # 0 and -1 often stand for "never".
    times = np.empty(0) if column.numbers is None else column.numbers[column.numbers > 0]
    return len(times) > 0 and any(
        _EPOCHS[0] <= times.min() / unit and times.max() / unit <= _EPOCHS[1]
        for unit in (1, 1e3, 1e6, 1e9)
    )


def _unreadable(column: Values) -> str | None:
    if column.has_decimal_commas:
        return (
            "its commas may mark decimals, thousands or lists. For decimals in CSV, pass "
            "--data_config.decimal_separator=, and for lists --keep; save thousands without them"
        )
    if column.all(_FORMATTED) and column.share(_SURELY_FORMATTED):
        return (
            "its numbers have units or thousands separators, which cannot be parsed. Save them as "
            "plain numbers"
        )
    # Whole numbers beside other text may be ids, but decimals are measurements.
    finite = pc.replace_substring_regex(column.text, _NOT_FINITE, "")
    is_measured = column.share(_DECIMAL) > 0.9 and column.share(r"^-?\d+$") < 0.9
    if is_measured or replace(column, text=finite).numbers is not None:
        numbers = cells.floats(column.filled)
        example = column.filled[int(np.isfinite(numbers).argmin())].as_py()[:40]
        return f"among its numbers are values such as {example!r}, whose rows would be rejected"
    if column.all(r"^[\[{]") and column.share(r"""["']\s*:"""):
        return "it holds JSON as text. Save the rows as JSON Lines or Parquet"
    if column.share(r"\pL+ \pL+ \pL+[.!?](\s|$)") > 0.2:
        return "it is free text"
    return None


def _is_row_id(column: Values) -> bool:
    if column.codes.max() + 1 < 0.999 * len(column.text) or column.is_named(ENTITY):
        return False
    if column.numbers is None:
        return True
    is_rising = (np.diff(column.numbers) >= 0).mean() > 0.9
    is_code = column.declared.kind in ("id", "text") or column.is_named(CODE)
    return column.is_whole and (is_rising or is_code or column.share(r"^\d{10}") > 0)


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    auc = Scored(positive.astype(np.float64), scores, scores, np.ones(len(scores))).auc()
    return 0.5 if auc is None else auc
