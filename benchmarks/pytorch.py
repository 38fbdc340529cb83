"""From DataHub to torch tensors and to TorchRec, beside `encoded()`: make bench-torch

The arguments set the number of rows, and then that of rounds.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import easyrec_stream as es
from benchmarks import contenders
from benchmarks.measure import Clock, Sample, in_turns
from benchmarks.speed import ROWS, Target
from benchmarks.workloads import NARROW, fill_topic, served
from easyrec_stream.localhub import LocalHub


def to_torch(config: str) -> Sample:
    from easyrec_stream.torch import StreamDataset

    dataset, clock = StreamDataset(es.parse_config(config)), Clock()
    # The ids become tensors on first use, so a reader that ignored them would look faster.
    return clock.sample(sum(len(batch.labels["label"]) for batch in dataset if batch.ids))


def to_torchrec(config: str) -> Sample:
    import torchrec  # noqa: F401 - so that the import is not timed

    from easyrec_stream.torch import StreamDataset

    dataset, clock = StreamDataset(es.parse_config(config)), Clock()
    return clock.sample(sum(batch.sparse_features.stride() for batch in dataset))


def main(rows: int = ROWS, rounds: int = 5) -> int:
    with tempfile.TemporaryDirectory() as name:
        with LocalHub(Path(name)) as hub:
            fill_topic(hub, "rows", NARROW, 4, rows)
        with served(Path(name)) as endpoint:
            config = NARROW.datahub_config(endpoint, "rows")
            runs = {
                "DataHubInput, encoded": partial(contenders.to_encoded, config),
                "DataHubInput to torch tensors": partial(to_torch, config),
                "DataHubInput to KeyedJaggedTensor": partial(to_torchrec, config),
            }
            encoded, tensors, jagged = in_turns(runs, rounds).values()
    targets = [
        Target("DataHub to torch tensors", tensors, encoded, 0.9, 1),
        Target("CPU a row, to KeyedJaggedTensor", jagged, encoded, 1.15, 1),
    ]
    met = [target.report() for target in targets]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
