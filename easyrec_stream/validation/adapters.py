"""Which settings of a training job each adapter acts on.

`support.SUPPORT` gives each such setting a `Duty`, and each adapter declares its duties here. A
setting whose duty an adapter lacks is refused if it would change the model or what is published,
and otherwise gets a warning. A user's own model and optimizer stand in for `model_config` and
`optimizer_config`, so those are not checked.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from easyrec_stream.config.messages import Setting
from easyrec_stream.config.problems import Problem
from easyrec_stream.config.scope import Scope
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.validation import support
from easyrec_stream.validation.support import Duty

_JOB_BLOCKS = ("train_config", "export_config", "monitor_config")


@dataclass(frozen=True)
class Adapter:
    name: str
    duties: Duty
    #: It runs EasyRec's own training, which acts on the settings that this package does not.
    runs_easyrec: bool = False


_MODEL_DIR = Duty.CHECKPOINTS | Duty.STOPPING | Duty.FINE_TUNING | Duty.MONITORING
_EXPORTS = Duty.SERVING_INPUT | Duty.EXPORTS | Duty.GATE

TRAINER = Adapter("'easyrec-stream train'", ~Duty.PLACEHOLDER_NAMES)
KERAS = Adapter("Keras's Training", _MODEL_DIR | _EXPORTS | Duty.DELTAS)
ESTIMATOR = Adapter("with_positions", Duty.MONITORING | Duty.SERVING_INPUT | Duty.PLACEHOLDER_NAMES)
EASYREC = Adapter("EasyRec", ~(Duty.SEEDING | Duty.LATE_POSITIVES | Duty.GATE), runs_easyrec=True)
TORCH = Adapter("PyTorch's Training", _MODEL_DIR | _EXPORTS | Duty.LATE_POSITIVES)
STREAM_DATASET = Adapter("StreamDataset", Duty(0))
LIGHTNING = Adapter("Lightning's StreamCallback", Duty(0))

#: The duties that change the model or what is published, and how to do without the setting.
_REFUSED = {
    Duty.GRADIENTS: "clip or freeze the gradients in your own model or optimizer",
    Duty.SEEDING: "seed your framework before the model is built, with shuffle_seed for the rows",
    Duty.LATE_POSITIVES: "give your loss log_sigmoid(logit) in place of the logit",
    Duty.STOPPING: "stop the training from your own code",
    Duty.FINE_TUNING: "load the earlier weights in your own code",
    Duty.SERVING_INPUT: "export the model in your own code",
    Duty.EXPORTS: "export the model in your own code",
    Duty.GATE: "decide in your own code which model to export, and when",
    Duty.DELTAS: "serve whole exports",
}


def refusals(config: EasyRecConfig, adapter: Adapter) -> list[Problem]:
    found = [
        Problem(
            f"{setting.path} is not supported by {adapter.name}. Remove it and {_REFUSED[duty]}, "
            f"or train with {TRAINER.name}.",
            setting.path,
        )
        for setting, duty in _ignored_settings(config, adapter)
        if duty in _REFUSED
    ]
    if not adapter.runs_easyrec:
        found += filter(_is_of_the_job, support.refusals(Scope(config, "train")))
    return found


def cautions(config: EasyRecConfig, adapter: Adapter) -> list[Problem]:
    found = [
        Problem(f"{setting.path} has no effect under {adapter.name}.", setting.path)
        for setting, duty in _ignored_settings(config, adapter)
        if duty not in _REFUSED
    ]
    if not adapter.runs_easyrec:
        without_duty = support.cautions(Scope(config, "train"), lambda rule: rule.duty is None)
        found += filter(_is_of_the_job, without_duty)
    return found


def _ignored_settings(config: EasyRecConfig, adapter: Adapter) -> Iterator[tuple[Setting, Duty]]:
    for setting in Scope(config, "train").settings(lambda block: block.path in _JOB_BLOCKS):
        duty = support.rule_of(setting).duty
        if duty and duty not in adapter.duties and _asks_for(setting, duty, config):
            yield setting, duty


def _asks_for(setting: Setting, duty: Duty, config: EasyRecConfig) -> bool:
    if duty is Duty.SEEDING:
        return True  # 0 is a seed like any other.
    if duty not in _EXPORTS:
        return not support.is_default(setting)
    if config.export_config.exporter_type == "none":
        return False
    if setting.path != "export_config":
        return True
    # Even an empty block asks for an export. It is named only if none of its settings is.
    rules = (support.RULES[field.full_name] for field, _ in setting.value.ListFields())
    return not any(rule.duty and rule.duty in _EXPORTS for rule in rules)


def _is_of_the_job(problem: Problem) -> bool:
    path = problem.path
    return path.startswith(_JOB_BLOCKS) and not path.startswith("train_config.optimizer_config")
