"""What monitoring costs at its default settings: python -m benchmarks.monitor_cost"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import contenders
from benchmarks.measure import in_turns, spread
from benchmarks.workloads import BATCH, NARROW, fill_topic, served
from easyrec_stream.localhub import LocalHub
from easyrec_stream.protos.monitor_pb2 import MonitorConfig

MOST = 0.05
# Two windows close within these steps, so that sampling, summaries, files and drift are all in it.
STEPS = 2 * MonitorConfig().window_rows // BATCH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory() as folder:
        with LocalHub(Path(folder)) as hub:
            fill_topic(hub, "rows", NARROW, 4, (STEPS + 200) * BATCH)
        with served(Path(folder)) as endpoint:
            config = NARROW.datahub_config(endpoint, "rows", rest=contenders.DEEPFM)
            configs = {
                "DeepFM, monitoring off": f"{config} monitor_config {{ enabled: false }}",
                "DeepFM, monitoring on": config,
            }
            runs = {k: partial(contenders.train_from_source, v, STEPS) for k, v in configs.items()}
            pairs = list(zip(*in_turns(runs, rounds).values(), strict=True))
    lost = spread(1 - on.rows_per_sec / off.rows_per_sec for off, on in pairs)
    added = spread(on.cpu_us_per_row / off.cpu_us_per_row - 1 for off, on in pairs)
    met = lost[0] < MOST
    print("  => CPU time added: {:.1%} ({:.1%} to {:.1%})".format(*added))
    print(
        "  => Throughput lost: {:.1%} ({:.1%} to {:.1%}); ".format(*lost)
        + f"must be under {MOST:.0%}: {'reached' if met else 'MISSED'}"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
