"""One self-contained HTML page about a model_dir's runs."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from easyrec_stream import storage
from easyrec_stream.config.times import format_time
from easyrec_stream.errors import MonitorError
from easyrec_stream.monitor import charts
from easyrec_stream.monitor.drift import DRIFTED, Drift, compare, severity
from easyrec_stream.monitor.folders import monitor_folder, numbered, worker_files
from easyrec_stream.monitor.live import REGIONS, id_count_rows
from easyrec_stream.monitor.markup import Markup, tag
from easyrec_stream.monitor.record import Node
from easyrec_stream.monitor.runs import load_runs
from easyrec_stream.monitor.statistics import Statistics, load_statistics
from easyrec_stream.monitor.text import duration, number

log = logging.getLogger(__name__)

#: The number of a window's first row, and its statistics.
_Window = tuple[int, Statistics]

_FEWEST_FEATURES, _MOST_FEATURES = 3, 12
_REASONS = 8
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; style-src '
    "'unsafe-inline'\">"
)
#: The title, the metric, how the workers' values are joined, and whether the axis starts at 0.
_CHARTS = [
    ("Lag, records", "lag_records", np.sum, True),
    ("Lag, seconds", "lag_secs", np.max, True),
    ("Throughput, rows/s", "rows_per_sec", np.sum, True),
    ("Progressive AUC, recent rows", "auc", np.mean, False),
    ("Progressive loss, recent rows", "loss", np.mean, False),
    ("Calibration, predicted over actual", "calibration", np.mean, False),
]


def write_report(model_dir: str, path: str) -> None:
    runs = [run for run in load_runs(model_dir) if any(w.times for w in run.children.values())]
    if not runs:
        raise MonitorError(
            f"{model_dir} holds no run record. Give a model_dir that 'easyrec-stream train' has "
            "written, with monitor_config enabled."
        )
    topic = runs[-1].metadata["topic"]
    first, last = (format_time(round(at * 1000)) for at in (_began(runs[0]), _ended(runs[-1])))
    body = [
        tag("h1", f"Training on {topic}"),
        _note(f"{model_dir}, {first} to {last}. Times are UTC, and downtime is drawn shortened."),
        _headline(runs),
        _cards([_over_time(runs, *chart) for chart in _CHARTS]),
        _cards([_records(runs[-1]), _time_spent(runs)]),
        tag("h2", "Most drifted features"),
        *_drift(model_dir, runs[-1]),
        _cards([_shards(runs[-1])]),
        *_dynamic_tables(runs[-1]),
        _cards([_runs(runs)]),
    ]
    style = Markup(Path(__file__).with_suffix(".css").read_text())
    head = tag("head", _HEAD, tag("title", f"easyrec-stream: {topic}"), tag("style", style))
    page = tag("html", head, tag("body", *body), lang="en")
    storage.write_text(path, f"<!doctype html>{page}\n", private=True)


def _headline(runs: list[Node]) -> Markup:
    last = runs[-1]
    waited, stepped = (_total(runs, name) for name in ("wait_secs", "step_secs"))
    auc = _latest(last, "auc", "mean")
    figures = {
        "rows trained": number(_latest(last, "trained", "sum")),
        "recent AUC" if auc else "recent loss": number(auc or _latest(last, "loss", "mean")),
        "records behind": number(_latest(last, "lag_records", "sum")),
        "until records expire": duration(_latest(last, "retention_left_secs", "min")),
        "waiting for input": f"{waited / (waited + stepped or 1):.0%}",
        "restarts": str(len(runs) - 1),
    }
    if faults := _total(runs, "monitor_faults"):
        figures["monitoring faults"] = number(faults)
    cells = [tag("section", tag("b", value), tag("span", name)) for name, value in figures.items()]
    return tag("div", *cells, class_="figures")


def _over_time(runs: list[Node], title: str, name: str, join: Any, from_zero: bool) -> Markup:
    spans = [(_began(run), _ended(run)) for run in runs]
    return _card(title, charts.line_chart([_joined(r, name, join) for r in runs], spans, from_zero))


def _joined(run: Node, name: str, join: Any) -> charts.Line:
    """All workers' values, at the times of the one that has the most points."""
    times = max((worker.times for worker in run.children.values()), key=len)
    values = []
    for worker in run.children.values():
        if name == "rows_per_sec" and len(worker.times) > 1:
            # Derive the rate from the row count, which stays right when old points are dropped.
            rows = np.array(worker.metrics["rows"].series, float)
            secs = np.maximum(np.diff(times, prepend=np.nan), 1)
            now, then = (np.interp(at, worker.times, rows) for at in (times, times - secs))
            values.append((now - then) / secs)
        elif worker.times:
            series = np.array(worker.metrics[name].series, float)
            values.append(np.interp(times, worker.times, series))
    known = [column[np.isfinite(column)] for column in np.array(values).T]
    pairs = zip(times, known, strict=True)
    return [(time, float(join(each)) if len(each) else None) for time, each in pairs]


def _records(run: Node) -> Markup:
    amounts = [("trained", _latest(run, "trained", "sum") or 0)]
    for outcome in ("filtered", "rejected"):
        tallies = (Counter(worker.metadata[outcome]) for worker in run.children.values())
        reasons = sum(tallies, Counter()).most_common()
        named = [(f"{outcome}: {why}", count) for why, count in reasons[:_REASONS]]
        amounts += named or [(outcome, 0)]
        if rest := sum(count for _, count in reasons[_REASONS:]):
            amounts.append((f"{outcome} for other reasons", rest))
    amounts += [(fate, _latest(run, fate, "sum") or 0) for fate in ("expired", "skipped")]
    whole = sum(amount for _, amount in amounts)
    rows = [(name, n, f"{number(n)} ({n / (whole or 1):.1%})") for name, n in amounts]
    return _card("Where the records went", charts.bars(rows, whole))


def _time_spent(runs: list[Node]) -> Markup:
    spent = {region: _total(runs, f"{region}_secs") for region in REGIONS}
    rows = [(region, secs, duration(secs)) for region, secs in spent.items()]
    note = _note("Over all workers and runs. Fetch and decode run in parallel with the rest.")
    return _card("Where the time went", charts.bars(rows, max(spent.values())), note)


def _drift(model_dir: str, run: Node) -> list[Markup]:
    tolerance, ignore = run.metadata["drift_tolerance"], run.metadata["drift_ignore"]
    worst: dict[str, tuple[Drift, str]] = {}
    for (first, before), (second, after), are_neighbours in _pairs(model_dir):
        where = f"Windows from row {first:,} and from row {second:,}."
        for drift in compare(before, after, tolerance, ignore):
            known = worst.get(drift.name)
            # Adjacent windows show when drift began, so a distant pair only adds drift they missed.
            if not are_neighbours and (drift.verdict != DRIFTED or _is_drifted(known)):
                continue
            if drift.bins and (not known or severity(drift) > severity(known[0])):
                worst[drift.name] = drift, where
    if not worst:
        return [_note("Too few rows: drift needs two windows of monitor_config.window_rows.")]
    cards = []
    for drift, where in sorted(worst.values(), key=lambda x: severity(x[0]), reverse=True):
        title = f"{drift.name}: PSI {drift.psi:.2f}, {drift.verdict}"
        heading = tag("h3", title, class_="alarm" if drift.verdict == DRIFTED else "")
        notes = _note(f"{drift.change}. {where}")
        cards.append(tag("section", heading, notes, charts.histogram(drift.bins)))
    about = "Each shows its largest change between two windows of sampled rows; grey is before."
    drifted = sum(map(_is_drifted, worst.values()))
    shown = min(max(drifted, _FEWEST_FEATURES), _MOST_FEATURES)
    count = f"{drifted} of {len(worst)} have drifted, to a PSI above {tolerance:g}."
    return [_note(f"{count} {about}"), _cards(cards[:shown])]


def _is_drifted(finding: tuple[Drift, str] | None) -> bool:
    return finding is not None and finding[0].verdict == DRIFTED


def _pairs(model_dir: str) -> Iterator[tuple[_Window, _Window, bool]]:
    """Windows to compare, and whether they are adjacent.

    First each with the one before it; then, to catch slow drift, the oldest with the last two.
    """
    windows: list[_Window] = []
    for first, folder in numbered(monitor_folder(model_dir, "windows")).items():
        try:
            # A restart can leave a window's folder empty.
            if paths := worker_files(folder).values():
                windows = [*windows[:1], *windows[1:][-2:], (first, load_statistics(*paths))]
                if len(windows) > 1:
                    yield windows[-2], windows[-1], True
        except MonitorError as error:
            log.warning("The report leaves out a window: %s", error)
    for window in windows[2:]:
        yield windows[0], window, False


def _shards(run: Node) -> Markup:
    counts = ("rows_read", "trained", "filtered", "rejected", "retries", "lag_records")
    heading = ["shard", "worker", "read", *counts[1:-1], "lag", "behind", "expires in"]
    rows = [
        [
            name,
            index,
            *(number(shard.metrics[count].value) for count in counts),
            *(duration(shard.metrics[secs].value) for secs in ("lag_secs", "retention_left_secs")),
        ]
        for index, worker in run.children.items()
        for name, shard in worker.children.items()
    ]
    return _card("Shards", _table(heading, rows), _note("Reads and retries are of the last run."))


def _dynamic_tables(run: Node) -> list[Markup]:
    # Every worker has the same tables.
    if not (tables := next(iter(run.children.values())).metadata.get("tables")):
        return []
    heading, *rows = id_count_rows(tables)
    note = _note("Live ids at the end of the last run. The other counts are over all runs.")
    return [_cards([_card("Dynamic tables", _table(heading, rows), note)])]


def _runs(runs: list[Node]) -> Markup:
    rows = [
        [
            format_time(round(_began(run) * 1000)),
            duration(_ended(run) - _began(run)),
            str(run.metadata["workers"]),
            f"{run.metadata['first_step']:,} to {number(_latest(run, 'step', 'max'))}",
            run.metadata["ending"] or ("running, or killed" if run is runs[-1] else "killed"),
        ]
        for run in runs
    ]
    return _card("Runs", _table(["began", "recorded for", "workers", "steps", "ending"], rows))


def _latest(run: Node, name: str, how: str) -> float | None:
    return run.aggregates.get(name, {}).get(how)


def _total(runs: list[Node], name: str) -> float:
    return sum(_latest(run, name, "sum") or 0 for run in runs)


def _began(run: Node) -> float:
    return min(worker.times[0] for worker in run.children.values() if worker.times)


def _ended(run: Node) -> float:
    return max(worker.times[-1] for worker in run.children.values() if worker.times)


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    body = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("table", tag("tr", *(tag("th", name) for name in heading)), *body, class_="list")


def _card(title: str, *content: Markup) -> Markup:
    return tag("section", tag("h3", title), *content)


def _cards(cards: list[Markup]) -> Markup:
    return tag("div", *cards, class_="cards")


def _note(text: str) -> Markup:
    return tag("p", text, class_="note")
