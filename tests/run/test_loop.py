"""The loop that every adapter runs, without a framework."""

import contextlib
from pathlib import Path

import pytest

import easyrec_stream as es
from easyrec_stream.errors import SourceError
from easyrec_stream.run.loop import TrainingLoop
from easyrec_stream.run.session import Session
from tests.support.memory import Topic


class StepWeights:
    def snapshot(self, step):
        return lambda checkpoint: Path(f"{checkpoint}.index").write_text(str(step))


class HandingOut(TrainingLoop):
    """Notes the step of each checkpoint, and how many rows its offset covers."""

    def __init__(self, session):
        super().__init__(session)
        self.saved = []

    def take_turn(self, own, vote):
        return own, vote

    def save_checkpoint(self):
        checkpoint = self.session.saver.save()
        self.saved.append((checkpoint.step, checkpoint.offset().counts.trained))


@contextlib.contextmanager
def started(folder, topic, train=""):
    rest = f'model_dir: "{folder}" train_config {{ {train} }}'
    config = topic.config("batch_size: 4 shuffle: false", rest=rest)
    with Session(config, es.Input.from_config(config)) as session:
        session.locate()
        session.restore(StepWeights())
        session.prefetch()
        loop = HandingOut(session)
        loop.start()
        yield loop


def filled(rows):
    topic = Topic()
    topic.fill(0, rows)
    return topic


def test_it_saves_at_intervals_and_stops_at_num_steps(tmp_path):
    with started(tmp_path, filled(40), "save_checkpoints_steps: 2 num_steps: 5") as loop:
        while loop.next_turn():
            loop.session.record_step()
        assert loop.conclude() == 0
    assert loop.saved == [(2, 8), (4, 16)]
    assert (loop.session.step, loop.session.stop_reason) == (5, "num_steps is reached")


def test_batches_that_are_handed_out_ahead_are_in_no_checkpoint(tmp_path):
    numbers = []
    with started(tmp_path, filled(24).close(), "save_checkpoints_steps: 2") as loop:
        while batch := loop.next_turn():
            numbers.append(batch.number)
            loop.uncounted += 1
            if loop.uncounted > 2:
                loop.session.record_step()
                loop.uncounted -= 1
        loop.conclude()
    assert numbers == list(range(6))
    assert loop.saved == [(2, 8), (4, 16)]
    assert loop.session.stop_reason == "the input has ended"


def test_a_failure_of_the_input_is_raised_after_the_batches_before_it(tmp_path):
    def fail(kind, shard):
        raise SourceError("gone")

    with started(tmp_path, topic := filled(4)) as loop:
        while loop.next_turn():
            topic.before = fail
            loop.session.record_step()
        with pytest.raises(SourceError, match="gone"):
            loop.conclude()
    assert loop.session.step == 1
