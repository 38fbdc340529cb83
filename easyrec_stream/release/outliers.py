"""Finds the feature whose huge values have probably made a model unhealthy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import contiguous, to_numpy
from easyrec_stream.columns.values import convert
from easyrec_stream.errors import first_few
from easyrec_stream.features.kinds import number_inputs
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.stream.batch import Batch

#: Rows are searched for outliers this many at a time, which costs far less than at each step.
_SEARCH_ROWS = 8192
_OUTLIER_RATIO = 1000


class Outliers:
    """The largest value of each input that reaches the model as a number."""

    def __init__(self, config: EasyRecConfig) -> None:
        self._features = number_inputs(config)
        self.fields = list(self._features)
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        self._largest: dict[str, float] = {}
        self._usual: dict[str, float] = {}

    def add(self, batch: Batch) -> None:
        if self._features:
            self._waiting.append(batch.select(self.fields))
            self._waiting_rows += len(batch)
            if self._waiting_rows >= _SEARCH_ROWS:
                self._search()

    def suspect(self) -> str | None:
        self._search()
        ratios = {name: size / self._usual[name] for name, size in self._largest.items()}
        name = max(ratios, key=ratios.__getitem__, default=None)
        if name is None or ratios[name] < _OUTLIER_RATIO:
            return None
        return (
            f"The likely cause is the feature {self._features[name].name!r}: {name} "
            f"reached {self._largest[name]:.3g}, and is usually within {self._usual[name]:.3g}."
        )

    def usual_causes(self) -> str:
        names = first_few(self._features, 10, ", ")
        return (
            f"The usual cause is a huge raw value{names and f' (in {names})'}, or too high a "
            "learning rate; 'easyrec-stream stats' shows each feature's range."
        )

    def _search(self) -> None:
        if not self._waiting:
            return
        table = pa.concat_tables(self._waiting)
        self._waiting, self._waiting_rows = [], 0
        for name, feature in self._features.items():
            column = contiguous(table[name])
            if pa.types.is_string(column.type) and feature.config.separator:
                column = pc.list_flatten(pc.split_pattern(column, feature.config.separator))
            if not pa.types.is_floating(column.type):
                column = convert(column, pa.float64())[0].drop_null()
            sizes = np.abs(to_numpy(column))
            if len(sizes) and (largest := float(sizes.max())) > self._largest.get(name, 0):
                self._largest[name] = largest
                self._usual[name] = float(np.percentile(sizes, 99, method="lower")) or 1.0
