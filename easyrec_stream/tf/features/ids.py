"""The embedding rows that a parsed feature selects."""

from collections.abc import Mapping

import tensorflow as tf

from easyrec_stream.errors import ConfigError
from easyrec_stream.features.feature import Feature
from easyrec_stream.features.parts import hashed_words
from easyrec_stream.tf.features import text

_Parsed = Mapping[str, tf.Tensor | tf.SparseTensor]


class EmbeddingIds:
    """Maps parsed features to sparse int64 indices into an embedding table with `size` rows."""

    def __init__(self, feature: Feature) -> None:
        self._feature, self._name = feature, feature.name
        if not feature.is_categorical:
            raise ConfigError(
                f"feature {self._name!r} has no ids. Give it hash_bucket_size, num_buckets, "
                "vocab_list, vocab_file or, for raw values, boundaries."
            )
        self._boundaries = feature.boundaries
        self._vocabulary = None
        if feature.has_vocabulary:
            words = feature.read_vocabulary()
            self._vocabulary, self.size = _Vocabulary(words), len(words)
        else:
            self.size = feature.table_rows()

    def dense(self, features: _Parsed) -> tf.Tensor:
        """For a single-valued feature: int64 [B], with -1 where a row has no id."""
        values = features[self._name]
        ids = self._rows(values)
        if self._boundaries:
            return ids
        absent = tf.equal(values, "" if values.dtype == tf.string else -1)
        return tf.where(absent, tf.constant(-1, tf.int64), ids)

    def __call__(self, features: _Parsed) -> tf.SparseTensor:
        feature = self._feature
        if feature.is_single_valued:
            ids = self.dense(features)[:, None]
            indices = tf.where(ids >= 0)
            return tf.SparseTensor(indices, tf.gather_nd(ids, indices), tf.shape(ids, tf.int64))
        if feature.is_hashed_cross:
            parts = [features[key] for key in feature.keys]
            parts = [part if isinstance(part, tf.SparseTensor) else part[:, None] for part in parts]
            return tf.sparse.cross_hashed(parts, self.size)
        values = features[self._name]
        if not isinstance(values, tf.SparseTensor):
            values = text.all_cells(values)
        ids = self._rows(values.values)
        if self._boundaries and feature.config.raw_input_dim > 1:
            ids += values.indices[:, -1] * (len(self._boundaries) + 1)
        if feature.is_sequence and not feature.config.seq_multi_sep:
            shape = tf.concat([values.dense_shape, [1]], 0)
            return tf.SparseTensor(tf.pad(values.indices, [[0, 0], [0, 1]]), ids, shape)
        return values.with_values(ids)

    def _rows(self, values: tf.Tensor) -> tf.Tensor:
        if self._boundaries:
            return tf.cast(
                tf.raw_ops.Bucketize(input=values, boundaries=self._boundaries), tf.int64
            )
        if self._vocabulary:
            return self._vocabulary.positions(values)
        if self._feature.is_hashed:
            return tf.strings.to_hash_bucket_fast(values, self.size)
        ids = text.as_number(values, tf.int64)
        return tf.where((ids >= 0) & (ids < self.size), ids, tf.constant(0, tf.int64))


class _Vocabulary:
    """A binary search over the words' 63-bit hashes.

    Unlike a lookup table it is not a resource, so no graph has to initialise, track or export one.
    """

    def __init__(self, words: list[bytes]) -> None:
        self._hashes, self._positions = hashed_words(words)

    def positions(self, words: tf.Tensor) -> tf.Tensor:
        hashes, known = _hash(words), tf.constant(self._hashes)
        places = tf.minimum(tf.searchsorted(known, hashes), len(self._hashes) - 1)
        found = tf.equal(tf.gather(known, places), hashes)
        return tf.gather(tf.constant(self._positions, tf.int64), places) * tf.cast(found, tf.int64)


def _hash(words: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(words, tf.int64.max)
