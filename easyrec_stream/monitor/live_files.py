"""Each worker's latest metrics as a small file, which `status` reads."""

from easyrec_stream.monitor import formats
from easyrec_stream.monitor.folders import monitor_folder, numbered, worker_files
from easyrec_stream.monitor.live import SHARD_METRICS, WORKER_METRICS, LiveMetrics, metric_values
from easyrec_stream.positions.position import Counts

_KIND = "live metrics"


def write_live(run_folder: str, live: LiveMetrics) -> None:
    formats.write_json(_KIND, f"{run_folder}/worker-{live['worker']}.json", {"live": live})


def read_live(model_dir: str) -> list[LiveMetrics]:
    """Each worker's last metrics in the latest run that has any."""
    for folder in reversed(numbered(monitor_folder(model_dir, "runs")).values()):
        if paths := worker_files(folder).values():
            return [_read(path) for path in paths]
    return []


def _read(path: str) -> LiveMetrics:
    content = formats.read_json(_KIND, path)
    with formats.decoding(_KIND, path):
        # Files of the first release lack some of the counts.
        live = {"unhealthy_checkpoints": 0, "gate_misses": 0} | content["live"]
        for counts in (live, *live["shards"].values()):
            counts.update(Counts().as_dict() | counts)
        metric_values(live, WORKER_METRICS)
        for shard in live["shards"].values():
            metric_values(shard, SHARD_METRICS)
    return live
