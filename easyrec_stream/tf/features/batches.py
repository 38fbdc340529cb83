"""Turns whole batches into `features` and `labels`, with their sampled negatives."""

import numpy as np
import pyarrow as pa
import tensorflow as tf

from easyrec_stream.features.sampler import HARD_NEG_INDICES, sampler_settings
from easyrec_stream.features.settings import fields_by_name
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.stream.batch import Batch
from easyrec_stream.tf.features.kinds import Features
from easyrec_stream.tf.features.packing import DTYPES, Packer
from easyrec_stream.tf.features.parser import FeatureParser
from easyrec_stream.validation.validate import require_valid_sampler


class BatchParser:
    """`pack` runs in Python, and `parse` in a graph whose inputs are `signature`."""

    def __init__(self, config: EasyRecConfig, mode: str) -> None:
        self._rows = FeatureParser(config, mode)
        require_valid_sampler(config, mode)
        settings, declared = sampler_settings(config, mode), fields_by_name(config.data_config)
        names = settings.attr_fields if settings else ()
        self._negatives = Packer({name: DTYPES[declared[name].input_type] for name in names})
        self._is_hard = bool(settings and settings.is_hard)
        self._no_rows = pa.table({name: [] for name in [*self._rows.fields, *names]})
        self.signature = self._rows.signature + self._negatives.signature
        if self._is_hard:
            self.signature += (tf.TensorSpec([None, 2], tf.int64),)

    def pack(self, batch: Batch | None) -> tuple[np.ndarray | bytes, ...]:
        """None stands for a batch without rows."""
        arrays = self._rows.pack(self._no_rows if batch is None else batch.table)
        if self._negatives.signature:
            arrays += self._negatives.pack(self._no_rows if batch is None else batch.negatives)
        if self._is_hard:
            indices = None if batch is None else batch.hard_neg_indices
            arrays += (np.empty((0, 2), np.int64) if indices is None else indices,)
        return arrays

    @tf.autograph.experimental.do_not_convert
    def parse(self, *arrays: tf.Tensor) -> tuple[Features, dict[str, tf.Tensor]]:
        arrays, own = tuple(map(tf.convert_to_tensor, arrays)), len(self._rows.signature)
        fields = self._rows.unpack(*arrays[:own])
        added: Features = {HARD_NEG_INDICES: arrays[-1]} if self._is_hard else {}
        negatives = self._negatives.unpack(*arrays[own : len(arrays) - self._is_hard])
        for name, values in negatives.items():
            if name in fields:
                fields[name] = tf.concat([fields[name], values], 0)
            else:
                added[name] = values  # No feature reads it, and EasyRec passes it on unparsed.
        features, labels = self._rows.parse(fields)
        return added | features, labels
