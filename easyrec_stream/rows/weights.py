"""Down-samples negatives, and works out the column SAMPLE_WEIGHT."""

import zlib

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import Int64s, from_numpy, row_numbers
from easyrec_stream.features import cells, settings
from easyrec_stream.features.negatives import negative_rows
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.rows.filters import Columns, WeightExpression, split_mix
from easyrec_stream.rows.schema import WEIGHT_FIELD, Schema
from easyrec_stream.rows.verdicts import DOWN_SAMPLED, Verdict, Verdicts


class Weigher:
    """For a config that `settings.computes_weight`. Thread-safe."""

    def __init__(self, data: DatasetConfig, mode: str, schema: Schema) -> None:
        self._field = schema.weight
        text = data.weight_expression
        self._expression = WeightExpression(text, schema.arrow) if text else None
        self._share = data.keep_negatives if mode == "train" else 1.0
        self._labels = settings.labels(data)
        #: The fields whose columns `weigh` needs, beside the labels and the weight.
        self.fields = self._expression.fields if self._expression else set()

    def weigh(
        self, table: pa.Table, columns: Columns, shard: str, sequences: Int64s, verdicts: Verdicts
    ) -> pa.Table:
        """Adds the column. Call it after all other checks, so that no bad row goes unnoticed."""
        weights = np.ones(table.num_rows, np.float32)
        negative = negative_rows(self._labels, table) if self._share < 1 else None
        with np.errstate(all="ignore"):
            if self._field:
                weights *= cells.floats(cells.column(table, self._field))
            if self._expression:
                weights *= self._expression.factors(columns)
            if negative is not None:
                weights[negative] /= self._share
        unusable = ~(np.isfinite(weights) & (weights >= 0))
        verdicts.add(unusable, Verdict(True, "computed weight is negative or not finite"))
        if negative is not None:
            verdicts.add(negative & (_draws(shard, sequences) >= self._share), DOWN_SAMPLED)
        return table.append_column(WEIGHT_FIELD, from_numpy(weights))


def _draws(shard: str, sequences: Int64s) -> np.ndarray:
    """For each row, a number from 0 to 1 that depends only on its shard and position.

    The sequences of files include the epoch, so each epoch trains on different negatives.
    """
    mixed = split_mix(np.array([zlib.crc32(shard.encode(errors="surrogatepass"))], np.uint64))
    for part in (sequences, row_numbers(sequences)):
        mixed = split_mix(mixed + part.astype(np.uint64))
    return mixed / 2.0**64
