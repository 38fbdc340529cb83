"""Adds the health check and the exports to a training run."""

import functools
import logging
from collections.abc import Callable

from easyrec_stream.errors import ConfigError
from easyrec_stream.features.sampler import sampler_settings
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.export import exporter_type, publishes_deltas
from easyrec_stream.release.export_schedule import Exporter, GatedExporter
from easyrec_stream.release.gate import is_gated
from easyrec_stream.release.health import HealthCheck
from easyrec_stream.release.model import Model
from easyrec_stream.run.session import Observer

log = logging.getLogger(__name__)


def exports_while_training(config: EasyRecConfig) -> bool:
    is_asked_for = config.HasField("export_config") or publishes_deltas(config)
    return is_asked_for and exporter_type(config) != "none"


def release_observers(config: EasyRecConfig, get_model: Callable[[], Model]) -> list[Observer]:
    """`get_model` returns the model being trained. The chief calls it once the run has begun."""
    get_model = functools.cache(get_model)
    if not exports_while_training(config):
        return [HealthCheck(config, get_model, for_exports=False)]
    exporter = GatedExporter if is_gated(config) else Exporter
    return [HealthCheck(config, get_model, for_exports=True), exporter(config, get_model)]


def own_model_observers(
    config: EasyRecConfig, make_model: Callable[[], Model], refusal: type[Exception]
) -> list[Observer]:
    """For a user's own model. `make_model` raises `refusal` if that cannot score rows by itself."""
    try:
        if sampler_settings(config, "train"):
            raise ConfigError("A model that trains with a sampler does not score rows one by one.")
        model = make_model()
    except refusal as error:
        if exports_while_training(config):
            raise cannot_export(error) from error
        log.info("The health of this model's checkpoints is not checked: %s", error)
        return []
    return release_observers(config, lambda: model)


def cannot_export(reason: object) -> ConfigError:
    return ConfigError(
        f"export_config is set, but this model cannot be exported: {reason} Otherwise remove "
        "export_config, and save the model yourself."
    )
