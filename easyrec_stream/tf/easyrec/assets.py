"""The `pipeline.config` that EasyRec writes to model_dir, and copies into each export."""

import functools
import os
import tempfile
from typing import Any

import tensorflow as tf
from google.protobuf import text_format

from easyrec_stream import storage
from easyrec_stream.config.added import AddedSettings
from easyrec_stream.config.secrets import redacted_text, without_secrets
from easyrec_stream.tf.estimator.guards import wrap_method

_NAME = "pipeline.config"


def redact_saved_config(theirs: Any) -> None:
    """For an EasyRec that was imported after our `Input`, and has just saved `theirs`."""
    path = os.path.join(theirs.model_dir, _NAME)
    # Any other text is the user's own file.
    is_saved = storage.read_text(path) == text_format.MessageToString(theirs, as_utf8=True)
    if is_saved and without_secrets(theirs)[1]:
        storage.write_text(path, redacted_text(theirs))


@functools.cache
def keep_secrets_out_of_exports() -> None:
    """The file in model_dir has secrets if EasyRec alone or an earlier version wrote it.

    It may be the user's only record of them, so it stays as it is, and the export gets a copy.
    """
    from easy_rec.python.model.easy_rec_estimator import EasyRecEstimator

    wrap_method(EasyRecEstimator, "_export_model_fn", _build_for_export)


def _build_for_export(original: Any, estimator: Any, *arguments: Any, **options: Any) -> Any:
    spec = original(estimator, *arguments, **options)
    if text := _redacted(os.path.join(estimator.model_dir, _NAME)):
        # The folder is deleted with the estimator, or at the next export.
        estimator.redacted_assets = folder = tempfile.TemporaryDirectory()
        storage.write_text(path := os.path.join(folder.name, _NAME), text)
        assets = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.ASSET_FILEPATHS)
        assets[:] = [tf.constant(path) if each.op.name == _NAME else each for each in assets]
    return spec


def _redacted(path: str) -> str | None:
    """None if there is no such file, or it has no secret."""
    from easy_rec.python.protos import pipeline_pb2

    theirs, added = pipeline_pb2.EasyRecConfig(), AddedSettings()
    added.load(storage.read_text(path) or "", path, theirs)
    has_secrets = without_secrets(theirs)[1] or without_secrets(added.config)[1]
    return redacted_text(theirs) + added.as_comments() if has_secrets else None
