import numpy as np
import pytest
import torch

import easyrec_stream as es
from easyrec_stream.torch import Batch, feature_sizes


@pytest.fixture
def config(tmp_path):
    (tmp_path / "rows.csv").write_text("1,7,,0.5\n0,9,4:2|5:3|6:1,1.5\n")
    return es.parse_config(f"""
        train_input_path: "{tmp_path}/rows.csv"
        data_config {{
          input_type: CSVInput label_fields: "label" shuffle: false num_epochs: 1
          input_fields {{ input_name: "label" input_type: INT32 }}
          input_fields {{ input_name: "user" input_type: INT64 }}
          input_fields {{ input_name: "tags" input_type: STRING }}
          input_fields {{ input_name: "price" input_type: FLOAT }}
        }}
        feature_configs {{
          input_names: "user" feature_type: IdFeature num_buckets: 10 embedding_dim: 4
        }}
        feature_configs {{
          input_names: "tags" feature_type: TagFeature kv_separator: ":" num_buckets: 8
          embedding_dim: 2
        }}
        feature_configs {{ input_names: "price" feature_type: RawFeature }}
    """)


@pytest.fixture
def encoded(config):
    with es.Input.from_config(config) as source:
        (batch,) = source.encoded()
    return batch


def test_sizes_come_from_the_config(config):
    assert feature_sizes(config) == {"user": (10, 4), "tags": (8, 2), "price": (None, 1)}


def test_tensors_share_the_encoded_memory(encoded):
    batch = Batch(encoded)
    assert np.shares_memory(batch.ids["tags"].values.numpy(), encoded.ids["tags"].values)
    assert np.shares_memory(batch.dense["price"].numpy(), encoded.dense["price"])
    assert (len(batch), batch.offset, batch.weight) == (2, encoded.offset, None)


def test_ids_fit_an_embedding_bag(encoded):
    rows = torch.arange(8.0)[:, None]
    bag = torch.nn.EmbeddingBag.from_pretrained(rows, mode="sum", include_last_offset=True)
    values, offsets, weights, _ = Batch(encoded).ids["tags"]
    assert bag(values, offsets, weights).tolist() == [[0], [4 * 2 + 5 * 3 + 6]]


def test_jagged_is_feature_by_feature(encoded):
    keys, values, weights, lengths = Batch(encoded).jagged()
    assert keys == ["user", "tags"]
    assert (values.tolist(), lengths.tolist()) == ([7, 9, 4, 5, 6], [1, 1, 0, 3])
    assert weights.tolist() == [1, 1, 2, 3, 1]
    assert Batch(encoded).jagged(["user"]).weights is None


def test_a_move_copies_two_buffers_and_keeps_each_value(encoded):
    batch, copied = Batch(encoded), []
    moved = batch._moved(lambda tensor: copied.append(tensor) or tensor.clone())
    assert len(copied) == 2
    assert not np.shares_memory(moved.ids["user"].values.numpy(), encoded.integers)
    torch.testing.assert_close(moved.jagged()[1:], batch.jagged()[1:])
    assert (moved.dense["price"].tolist(), moved.labels["label"].tolist()) == (
        [[0.5], [1.5]],
        [1, 0],
    )
    twice = batch.to("meta").to("meta")
    assert twice.ids["tags"].weights.is_meta and twice.dense["price"].shape == (2, 1)
