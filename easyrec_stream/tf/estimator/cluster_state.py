"""What the tasks of a job share, as string variables beside the global step.

They are in no collection, so nothing initialises or saves them, and they outlive any worker.

- The chief's state: the generation, the number of tasks, the phase, and whether a signal has
  interrupted the job. Each time that the chief loads weights it begins a new generation.
- The base offset: every shard's position in those weights.
- An entry for each task: its generation, its status, and its latest offset. Merged with the base,
  the entries of the current generation say what the weights have trained on.
"""

import enum
from typing import Any, NamedTuple

import tensorflow as tf

from easyrec_stream.positions.offsets import merge_offsets


class Phase(enum.StrEnum):
    OPEN = "open"
    #: No new step may begin, because the chief is saving.
    PAUSED = "paused"
    STOPPING = "stopping"
    OVER = "over"


class Status(enum.StrEnum):
    ABSENT = "absent"
    READING = "reading"
    #: The task's input has ended. The task stays, since a chief that restarts would rewind it.
    ENDED = "ended"
    LEFT = "left"
    #: The task has left because of a signal, with work still to do.
    INTERRUPTED = "interrupted"


class ChiefState(NamedTuple):
    generation: str
    task_num: int
    phase: Phase
    interrupted: bool = False

    @classmethod
    def parse(cls, text: bytes) -> "ChiefState | None":
        if not text:
            return None
        generation, task_num, phase, interrupted = text.decode().split()
        return cls(generation, int(task_num), Phase(phase), interrupted == "True")


class SharedText:
    def __init__(self, name: str) -> None:
        name = f"easyrec_stream/{name}"
        self.handle = tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name=name)
        self.exists = tf.raw_ops.VarIsInitializedOp(resource=self.handle)
        self.value = self.read()
        self._fed = tf.compat.v1.placeholder(tf.string, [])
        self._write = self.assign(self._fed)

    def read(self) -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=tf.string)

    def assign(self, value: tf.Tensor) -> tf.Operation:
        return tf.raw_ops.AssignVariableOp(resource=self.handle, value=value)

    def write(self, sess: Any, text: str) -> None:
        sess.run(self._write, {self._fed: text})


class ClusterState:
    """One task's view of the shared variables. `sess` is a TensorFlow session."""

    def __init__(self, device: str, task_index: int, task_num: int) -> None:
        with tf.device(device), tf.name_scope("positions"):
            self._chief, self._base = SharedText("head"), SharedText("base")
            self._entries = [SharedText(f"place_{index}") for index in range(task_num)]
        self._own = self._entries[task_index]

    def after_step(self, train_op: Any, offset: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Posts `offset` once the step is applied, and only then reads the chief's state.

        Gives that state, and a placeholder that takes `stamp(generation, status)`.
        """
        stamp = tf.compat.v1.placeholder(tf.string, [])
        with tf.control_dependencies([train_op]):
            posted = self._own.assign(tf.strings.join([stamp, offset]))
        with tf.control_dependencies([posted]):
            return self._chief.read(), stamp

    @staticmethod
    def stamp(generation: str, status: Status) -> str:
        return f"{generation} {status} "

    def chief(self, sess: Any) -> ChiefState | None:
        """None while the weights are not ready."""
        text = sess.run(self._chief.value) if sess.run(self._chief.exists) else b""
        return ChiefState.parse(text)

    def set_chief(self, sess: Any, state: ChiefState | None) -> None:
        self._chief.write(sess, " ".join(map(str, state or ())))

    def set_base(self, sess: Any, base: str) -> None:
        self._base.write(sess, base)

    def clear_entries(self, sess: Any) -> None:
        for entry in self._entries:
            entry.write(sess, "")

    def clear_own_entry(self, sess: Any) -> None:
        """Tells a chief that is about to load weights that this task has no step in flight."""
        self._own.write(sess, "")

    def others_are_reading(self, sess: Any) -> bool:
        """Whether any other task is reading, in whatever generation."""
        others = [entry for entry in self._entries if entry is not self._own]
        texts = sess.run([entry.value for entry in others if sess.run(entry.exists)])
        return any(text.decode().split(" ", 2)[1:2] == [Status.READING] for text in texts)

    def post(self, sess: Any, generation: str, status: Status, offset: str) -> None:
        self._own.write(sess, self.stamp(generation, status) + offset)

    def statuses(self, sess: Any, generation: str) -> list[Status]:
        return [status for status, _ in _read(sess, generation, self._entries)]

    def own_offset(self, sess: Any, generation: str) -> str:
        return _read(sess, generation, [self._own])[0][1]

    def offset(self, sess: Any, generation: str) -> str:
        offsets = [offset for _, offset in _read(sess, generation, self._entries)]
        return merge_offsets([sess.run(self._base.value), *offsets])


def _read(sess: Any, generation: str, entries: list[SharedText]) -> list[tuple[Status, str]]:
    texts = sess.run([entry.value for entry in entries])
    return [
        (Status(parts[1]), parts[2]) if parts[0] == generation else (Status.ABSENT, "")
        for parts in (text.decode().split(" ", 2) for text in texts)
    ]
