"""For your own `tf.estimator.Estimator`, on TensorFlow 2.15. See docs/estimator.md."""

from contextlib import AbstractContextManager
from typing import Any

from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.tf.estimator import require_estimator

__all__ = ["feature_columns", "forced_exports", "with_positions"]


def with_positions(estimator: Any, *, migrate: bool = False) -> Any:
    """A copy of `estimator` that saves positions with its checkpoints and resumes from them.

    Train it on a function from `Input.create_input()`. `migrate` accepts features that have
    changed since the checkpoint.
    """
    require_estimator("with_positions")
    from easyrec_stream.tf.estimator import wrapper

    return wrapper.with_positions(estimator, migrate)


def forced_exports() -> AbstractContextManager[None]:
    """Inside this `with`, an Estimator's exports are published even if they fail a check."""
    require_estimator("forced_exports")
    from easyrec_stream.tf.estimator import guards

    return guards.forced_exports()


def feature_columns(
    config: EasyRecConfig, group: str | None = None, *, linear: bool = False
) -> list[Any]:
    """A column for each feature of the config, or of one of its feature groups.

    They are dense, for a DNN. With `linear`, features that have ids stay categorical.
    """
    require_estimator("feature_columns")
    from easyrec_stream.tf.estimator import columns

    return columns.feature_columns(config, group, linear)
