"""Trains on CONFIG, and saves in FOLDER this worker's ids in each step and its final weights."""

import logging
import pickle
import sys
from pathlib import Path

from easyrec_stream.config import load_config
from easyrec_stream.jobs.train import train
from easyrec_stream.run.session import Observer

logging.getLogger("easyrec_stream").addHandler(logging.StreamHandler(sys.stdout))
steps = []


class Recorder(Observer):
    def on_step(self, run, batch, scores):
        steps.append([] if batch is None else batch.table["record_id"].to_pylist())
        if (run.task_index, run.step) == (1, 2):
            run.weights.network.variables["model/norm/gamma"].assign_add([1e-6])


run = train(load_config(sys.argv[1]), observers=[Recorder()])
weights = {name: variable.numpy() for name, variable in run.weights.network.variables.items()}
Path(sys.argv[2], str(run.task_index)).write_bytes(
    pickle.dumps((steps, weights, run.metrics.summary()))
)
