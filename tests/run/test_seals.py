"""A position is tied to its weights."""

import shutil
from pathlib import Path

import pytest

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import PositionError
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.run.publisher import Publisher
from easyrec_stream.run.resume import restore_position
from easyrec_stream.run.status import read_status

REFUSAL = "was not saved with the weights beside it"


def save(folder, step, offset, weights=None):
    def write(prefix):
        Path(f"{prefix}.index").write_text(weights or f"weights {step}")

    return Publisher(str(folder), 0).publish(step, Offset.lazy(offset), write)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "rows.csv").write_text("1\n2\n3\n4\n")
    (tmp_path / "job.config").write_text(
        f'train_input_path: "{tmp_path}/rows.csv" data_config {{ batch_size: 1 num_epochs: 1 '
        'input_fields { input_name: "n" input_type: INT32 } }'
    )
    with es.Input.from_config(es.load_config(tmp_path / "job.config")) as source:
        yield source


@pytest.fixture
def offsets(source):
    return [batch.offset for batch in source.batches()]


@pytest.mark.parametrize("ends", [[".offset"], [".offset", ".json", ".seal"], [".index"]])
@pytest.mark.parametrize("other", [("model", 1), ("other run", 2)])
def test_a_partial_restore_is_refused_by_every_reader(tmp_path, source, offsets, ends, other):
    old = save(tmp_path / other[0], other[1], offsets[0], "other weights")
    prefix = save(tmp_path / "model", 2, offsets[1])
    for end in ends:
        shutil.copy(f"{old}{end}", f"{prefix}{end}")
    for read in (source.restore, read_status, lambda prefix: restore_position(source, prefix)):
        with pytest.raises(PositionError, match=REFUSAL):
            read(prefix)


def test_the_ways_to_move_a_position_by_hand(tmp_path, offsets, caplog):
    prefix = save(tmp_path / "model", 2, offsets[1])
    Path(f"{prefix}.offset").write_text("{}\n")
    assert Checkpoint.at(prefix).offset().text == "{}\n"
    Path(f"{prefix}.offset").write_text('{"0": 5}')
    with pytest.raises(PositionError, match=r"delete .*ckpt-2\.seal"):
        Checkpoint.at(prefix).offset()
    Path(f"{prefix}.index").write_text("saved by a user's own loop")
    assert Checkpoint.at(prefix).offset().text == '{"0": 5}'
    assert "is not verified" in caplog.text
    Path(f"{prefix}.seal").write_text("[")
    with pytest.raises(PositionError, match="seal is damaged"):
        Checkpoint.at(prefix).offset()
    Path(f"{prefix}.seal").unlink()
    assert Checkpoint.at(prefix).offset().text == '{"0": 5}'


def test_moving_only_the_position_survives_failures_between_the_files(
    tmp_path, offsets, monkeypatch
):
    def die(*_):
        raise KeyboardInterrupt

    prefix = save(tmp_path / "model", 2, offsets[0])
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "write_offset", die)
        for offset in offsets[1:3]:
            with pytest.raises(KeyboardInterrupt):
                save(tmp_path / "model", 2, offset)
            assert Checkpoint.at(prefix).offset().text == offsets[0]
    save(tmp_path / "model", 2, offsets[3])
    assert Checkpoint.at(prefix).offset().text == offsets[3]


def test_the_first_format_of_seals_opens(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "samples" / "seal-v1", tmp_path / "model")
    prefix = tmp_path / "model" / "model.ckpt-7"
    assert Checkpoint.at(prefix).offset().text == '{"0": 5}'
    Path(f"{prefix}.offset").write_text('{"0": 6}')
    with pytest.raises(PositionError, match=REFUSAL):
        Checkpoint.at(prefix).offset()
