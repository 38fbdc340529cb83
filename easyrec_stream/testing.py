"""The contract test that every reader passes, for the authors of readers to run on theirs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import cycle
from typing import Any

from easyrec_stream.inputs.base import Input
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig


def check_contract(
    config: EasyRecConfig,
    id_field: str,
    expected_ids: Iterable[Any],
    worker_counts: Sequence[int] = (1, 3, 2),
) -> None:
    """Raises AssertionError unless the config's reader hands over each expected row exactly once.

    The config must describe a bounded read (files, or an `end_time`) of a few dozen batches, in
    which `id_field` tells rows apart. It is read straight through, and then in rounds: each worker
    takes one batch and stops, and the next round resumes at the next of `worker_counts`.
    """
    expected = Counter(expected_ids)
    with Input.from_config(config) as source:
        seen = [value for batch in source.batches() for value in batch.table[id_field].to_pylist()]
    _compare(seen, expected, "reading straight through")

    seen, offset = [], Offset()
    for task_num in cycle(worker_counts):
        ids, offset = _round(config, id_field, task_num, offset)
        seen += ids
        repeated = Counter(seen) - expected
        if repeated:
            raise AssertionError(f"After resuming, these rows were repeated: {_some(repeated)}.")
        trained = offset.counts.trained
        if trained != len(seen):
            raise AssertionError(f"The offset counts {trained} rows, but {len(seen)} were read.")
        if not ids:
            break
    _compare(seen, expected, "resuming after each batch")


def _round(
    config: EasyRecConfig, id_field: str, task_num: int, offset: Offset
) -> tuple[list[Any], Offset]:
    ids: list[Any] = []
    offsets = []
    with ExitStack() as stack:
        for task_index in range(task_num):
            source = stack.enter_context(Input.from_config(config, "train", task_index, task_num))
            source.seek(offset.text)
            batch = next(source.batches(), None)
            ids += [] if batch is None else batch.table[id_field].to_pylist()
            offsets.append(Offset.parse(source.offset if batch is None else batch.offset))
    return ids, Offset.merge(offsets)


def _compare(seen: list[Any], expected: Counter[Any], how: str) -> None:
    lost, extra = expected - Counter(seen), Counter(seen) - expected
    if lost or extra:
        raise AssertionError(f"When {how}, lost: {_some(lost)}; repeated: {_some(extra)}.")


def _some(ids: Counter[Any]) -> str:
    return f"{ids.total()} rows, such as {list(ids)[:10]}" if ids else "none"
