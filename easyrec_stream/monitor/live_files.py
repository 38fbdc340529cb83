"""Each worker's latest figures as a small file, which `status` reads."""

from easyrec_stream.monitor import formats
from easyrec_stream.monitor.live import SHARD_FIGURES, WORKER_FIGURES, Snapshot, figures

_KIND = "live metrics"


def runs_folder(model_dir: str) -> str:
    return f"{model_dir.rstrip('/')}/monitor/runs"


def write_live(run_folder: str, snapshot: Snapshot) -> None:
    formats.write_json(_KIND, f"{run_folder}/worker-{snapshot['worker']}.json", {"live": snapshot})


def read_live(model_dir: str) -> list[Snapshot]:
    """Each worker's last figures in the latest run that has any."""
    for folder in reversed(formats.numbered(runs_folder(model_dir)).values()):
        if paths := formats.numbered(folder, "worker-", ".json").values():
            return [_read(path) for path in paths]
    return []


def _read(path: str) -> Snapshot:
    content = formats.read_json(_KIND, path)
    with formats.decoding(_KIND, path):
        snapshot = content["live"]
        figures(snapshot, WORKER_FIGURES)
        for shard in snapshot["shards"].values():
            figures(shard, SHARD_FIGURES)
    return snapshot
