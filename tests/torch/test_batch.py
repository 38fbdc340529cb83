import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import easyrec_stream as es
from easyrec_stream.torch import Batch, StreamDataset, feature_sizes
from easyrec_stream.torch.batch import IdUses
from tests.support.sampling import sampler_config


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


@pytest.mark.parametrize(
    "change",
    [
        lambda batch: batch,
        lambda batch: batch.ids and batch,
        lambda batch: batch.to("cpu"),
        lambda batch: pickle.loads(pickle.dumps(batch)),
        lambda batch: next(iter(DataLoader([batch], batch_size=None, num_workers=1))),
    ],
    ids=["new", "with ids as tensors", "copied", "pickled", "from a worker"],
)
def test_jagged_is_feature_by_feature(encoded, change):
    batch = change(Batch(encoded))
    keys, values, weights, lengths = batch.jagged()
    assert keys == ["user", "tags"]
    assert (values.tolist(), lengths.tolist()) == ([7, 9, 4, 5, 6], [1, 1, 0, 3])
    assert weights.tolist() == [1, 1, 2, 3, 1]
    assert batch.jagged(["user"]).weights is None
    assert batch.jagged(["tags", "user"]).lengths.tolist() == [0, 3, 1, 1]
    # TorchRec's pipelines do this with free_features_storage_early.
    assert batch.sparse_features.clear_storage() > 0
    assert batch.ids["tags"].values.tolist() == [4, 5, 6]


def test_jagged_takes_features_with_more_rows_as_a_sampler_gives(tmp_path):
    records = [(n % 10, n % 20) for n in range(40)]
    batches = list(StreamDataset(sampler_config(tmp_path, "negative_sampler", records)))
    assert len(batches) == 10
    for number, batch in enumerate(batches):
        _, values, _, lengths = batch.jagged(["user", "item"])
        users, items = zip(*records[4 * number : 4 * number + 4], strict=True)
        assert values[:8].tolist() == [*users, *items]
        assert lengths.tolist() == [1] * (4 + 4 + 6)
        assert values[4:].tolist() == batch.ids["item"].values.tolist()
        assert batch.jagged(["user", "item"]).lengths.tolist() == lengths.tolist()


def test_a_loop_may_turn_to_the_ids_by_feature_after_it_has_only_joined_them(config, tmp_path):
    tags = ["|".join(f"{tag}:{row}" for tag in range(row % 3)) for row in range(20)]
    lines = [f"1,{row % 10},{tags[row]},0.5\n" for row in range(20)]
    (tmp_path / "rows.csv").write_text("".join(lines))
    config.data_config.batch_size, has_views = 1, []
    for row, batch in enumerate(StreamDataset(config)):
        has_views.append(batch._id_layout.views is not None)
        _, values, weights, lengths = batch.jagged()
        assert (values.tolist(), lengths.tolist()) == ([row % 10, *range(row % 3)], [1, row % 3])
        assert weights.tolist() == [1] + [row] * (row % 3)
        assert batch.jagged(["tags"]).values.tolist() == list(range(row % 3))
        if row >= 10:
            assert batch.ids["tags"].offsets.tolist() == [0, row % 3]
    assert has_views[0] and not any(has_views[4:11]) and all(has_views[14:])


def test_as_many_ids_as_rows_are_not_always_one_in_each_row(config, tmp_path):
    (tmp_path / "rows.csv").write_text("1,7,,0.5\n0,9,4:2|5:3,1.5\n1,,1:1,0\n0,3,2:1,0\n")
    config.data_config.batch_size = 2
    user = config.feature_configs[0]
    config.data_config.input_fields[1].input_type = config.data_config.STRING
    user.ClearField("num_buckets")
    user.hash_bucket_size = 10
    lengths = [batch.jagged().lengths.tolist() for batch in StreamDataset(config)]
    assert lengths == [[1, 1, 0, 2], [0, 1, 1, 1]]


def test_jagged_has_the_ids_that_were_replaced_before_the_batch_was_made(encoded):
    encoded.ids["user"] = encoded.ids["user"]._replace(values=np.arange(3), offsets=np.arange(4))
    _, values, _, lengths = Batch(encoded).jagged()
    assert (values.tolist(), lengths.tolist()) == ([0, 1, 2, 4, 5, 6], [1, 1, 1, 0, 3])


def test_jagged_takes_a_batch_without_any_id(encoded):
    encoded.ids["user"] = encoded.ids["user"]._replace(
        values=np.arange(0), offsets=np.zeros(3, int)
    )
    _, values, _, lengths = Batch(encoded).jagged(["user"])
    assert (values.tolist(), lengths.tolist()) == ([], [0, 0])


def test_jagged_has_the_ids_that_the_loop_has_replaced(encoded):
    batch = Batch(encoded)
    batch.ids["user"] = batch.ids["user"]._replace(values=torch.tensor([1, 2]))
    assert batch.to("cpu").jagged().values.tolist() == [1, 2, 4, 5, 6]


def test_a_compiled_model_takes_a_batch_in_one_graph(encoded):
    graphs = []

    @torch.compile(fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph)
    def model(batch):
        return batch.jagged().lengths.sum() + batch.ids["user"].values + batch.dense["price"][:, 0]

    assert model(Batch(encoded)).tolist() == [12.5, 15.5]
    encoded.ids["user"].values[:] = 0
    assert model(Batch(encoded)).tolist() == [5.5, 6.5]
    assert len(graphs) == 1


def test_a_compiled_model_takes_a_batch_that_was_made_for_joining(encoded):
    @torch.compile(fullgraph=True, backend="eager")
    def model(batch):
        return batch.ids["tags"].values * batch.ids["tags"].weights

    uses = IdUses(joined=True)
    assert model(Batch(encoded, uses)).tolist() == [8, 15, 6]
    assert uses.by_feature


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
