"""Every setting, and whether it is acted on. None is silently ignored.

A setting that is not acted on is refused if it would change the data or the model for the purpose
at hand, and otherwise gets one warning. A setting left at its default gets neither. The rule of a
block that is not acted on covers everything inside it.

Add each new field to SUPPORT; a test demands it. Give one of train_config, export_config or
monitor_config a `Duty`, by which `adapters` knows who acts on it.
"""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from easyrec_stream.config.messages import Setting, is_repeated
from easyrec_stream.config.problems import Problem
from easyrec_stream.config.scope import Scope, is_plug_in
from easyrec_stream.protos.source_pb2 import KafkaServer

Condition = Callable[[Scope, Setting], bool]


class Duty(enum.Flag):
    """A part of running a training job, which an adapter either does or leaves to its user."""

    CHECKPOINTS = enum.auto()
    STOPPING = enum.auto()
    FINE_TUNING = enum.auto()
    MONITORING = enum.auto()
    #: How the training step is run and logged, which does not change its result.
    RUNNING_STEPS = enum.auto()
    GRADIENTS = enum.auto()
    SEEDING = enum.auto()
    LATE_POSITIVES = enum.auto()
    SERVING_INPUT = enum.auto()
    PLACEHOLDER_NAMES = enum.auto()
    EXPORTS = enum.auto()
    #: The export gate, and exports at intervals.
    GATE = enum.auto()
    DELTAS = enum.auto()


@dataclass(frozen=True, eq=False)
class Rule:
    action: Literal["use", "warn", "refuse"]
    advice: str = ""
    #: Where this does not hold, the setting is acted on, or does not matter to the purpose.
    when: Condition | None = None
    duty: Duty | None = None


def _used_for(duty: Duty) -> Rule:
    return Rule("use", duty=duty)


def _warn(advice: str, when: Condition | None = None, duty: Duty | None = None) -> Rule:
    return Rule("warn", advice, when, duty)


def _refuse(advice: str, when: Condition | None = None) -> Rule:
    return Rule("refuse", advice, when)


def _training(scope: Scope, _: Setting) -> bool:
    return scope.purpose == "train"


def _built_in(scope: Scope, _: Setting) -> bool:
    """A plug-in model is handed the config, and may act on whatever describes a model."""
    return scope.purpose != "read" and not is_plug_in(scope.config.model_config.model_class)


def _streaming(scope: Scope, _: Setting) -> bool:
    return scope.reads_stream


def _not_delimited(scope: Scope, _: Setting) -> bool:
    """False where only the records can tell, as for DataHub's BLOB topics and one's own reader."""
    data = scope.config.data_config
    if data.input_class or scope.own_reader:
        return False
    if isinstance(scope.source, KafkaServer):
        return scope.source.value_format != KafkaServer.DELIMITED and not data.feature_fields
    return isinstance(scope.source, str) and not _reads(scope, "CSV", "RTP")


def _reads(scope: Scope, *prefixes: str) -> bool:
    """Whether the input type's name begins with one of these."""
    data = scope.config.data_config
    return data.InputType.Name(data.input_type).startswith(prefixes)


def _not_csv(scope: Scope, setting: Setting) -> bool:
    return scope.reads_stream or _reads(scope, "RTP") or _not_delimited(scope, setting)


def _never_quoted(scope: Scope, setting: Setting) -> bool:
    if isinstance(scope.source, KafkaServer) and not scope.config.data_config.input_class:
        return scope.source.value_format != KafkaServer.DELIMITED
    return _reads(scope, "RTP") or _not_delimited(scope, setting)


def _unless(*names: str) -> Condition:
    return lambda _, setting: _enum_name(setting) not in names


USED = Rule("use")
_BY_TF_CONFIG = "TF_CONFIG decides how training is distributed."
_ONE_LOSS = "The one loss is chosen by loss_type."
_UNKNOWN = _warn("this version does not act on it.")
_NEEDS_PLUG_IN = _refuse(
    'The built-in models lack it. Remove it, or plug in a model: model_class: "my.module:build".',
    _built_in,
)
_FOR_FINAL_DNN = _warn(
    "without final_dnn, the wide part is one number.",
    lambda scope, setting: _built_in(scope, setting) and not setting.message.final_dnn.hidden_units,
)
_OTHER_SOURCE = _refuse("Use DataHub, Kafka, or CSV, JSON Lines, Parquet, TFRecord or RTP files.")
_STREAM = "offset_info offset_time end_time on_expired max_skew_secs max_outage_secs"
_SAMPLER = "num_sample num_eval_sample attr_fields item_id_field attr_delimiter field_delimiter"
_WITH_USERS = "user_input_path item_input_path user_id_field"
_HARD = "hard_neg_edge_input_path num_hard_sample"

SUPPORT: dict[str, dict[Rule, str]] = {
    "EasyRecConfig": {
        USED: """train_input_path kafka_train_input datahub_train_input parquet_train_input
            custom_train_input eval_input_path kafka_eval_input datahub_eval_input
            parquet_eval_input custom_eval_input model_dir train_config eval_config data_config
            feature_configs feature_config model_config fg_json_path""",
        _used_for(Duty.SERVING_INPUT): "export_config",
        _used_for(Duty.MONITORING): "monitor_config",
        _OTHER_SOURCE: "hive_train_input binary_train_input hive_eval_input binary_eval_input",
    },
    "KafkaServer": {
        USED: f"""server topic group config_global config_topic value_format request_timeout_secs
            schema_registry schema_registry_config schema_files {_STREAM}""",
    },
    "DatahubServer": {
        USED: f"""akId akSecret endpoint region project topic security_token ca_file protocol
            request_timeout_secs {_STREAM}""",
    },
    "CustomSource": {USED: f"topic options {_STREAM}"},
    "DatasetConfig": {
        USED: """batch_size auto_expand_input_fields label_fields label_sep label_dim
            extra_label_func shuffle shuffle_buffer_size prefetch_size input_type separator
            input_fields chief_redundant sample_weight eval_batch_size
            drop_remainder flush_secs filter filter_minus_1024 max_bad_record_ratio dead_letter_dir
            dead_letter_mb binary_labels
            on_damaged known_bad_records train_filter keep_negatives weight_expression
            text_as_written
            buffer_size_mb max_records shuffle_seed input_class snapshot object_storage
            negative_sampler negative_sampler_v2 hard_negative_sampler hard_negative_sampler_v2
            negative_sampler_in_memory""",
        _warn(
            "a stream is read once; it applies to files.",
            lambda scope, setting: scope.reads_stream and setting.value > 1,
        ): "num_epochs",
        _warn(
            "a file's cells are the input fields themselves.",
            lambda scope, _: isinstance(scope.source, str),
        ): "feature_fields",
        _warn("it applies to files.", _streaming): """data_compression_type file_encoding
            file_part_mb follow_files follow_settle_secs""",
        _warn("it applies to delimited rows.", _not_delimited): "null_values",
        _warn("it applies to CSV files.", _not_csv): "with_header decimal_separator",
        _warn("it applies to CSV files and delimited messages.", _never_quoted): "csv_quoting",
        _warn(
            "it applies to files whose columns have names.",
            lambda scope, _: scope.reads_stream or _reads(scope, "RTP"),
        ): "rename_columns",
        _warn(
            "it applies to RTPInput.",
            lambda _, setting: setting.message.input_type != setting.message.RTPInput,
        ): "rtp_separator selected_cols",
        _warn("the input is always divided among the workers."): """shard file_shard
            pai_worker_queue pai_worker_slice_num""",
        _warn("the number of threads follows the number of shards."): "num_parallel_calls",
        _warn("bad records are always set aside, up to max_bad_record_ratio."): "ignore_error",
        _warn("it belongs to an input type that is not supported."): """selected_col_types
            n_data_batch_tfrecord""",
    },
    "ObjectStorage": {USED: "endpoint region akId akSecret security_token max_outage_secs"},
    "NegativeSampler": {USED: f"input_path {_SAMPLER}"},
    "NegativeSamplerInMemory": {USED: f"input_path {_SAMPLER}"},
    "NegativeSamplerV2": {USED: f"{_SAMPLER} {_WITH_USERS} pos_edge_input_path"},
    "HardNegativeSampler": {USED: f"{_SAMPLER} {_WITH_USERS} {_HARD}"},
    "HardNegativeSamplerV2": {USED: f"{_SAMPLER} {_WITH_USERS} {_HARD} pos_edge_input_path"},
    "SnapshotConfig": {
        USED: """path compression shard_size_mb writer_threads writer_buffer_mb pending_expiry_secs
            order sort_field split train_folds eval_folds""",
    },
    "DatasetConfig.LabelFunction": {USED: "label_name label_func"},
    "DatasetConfig.Field": {
        USED: """input_name input_type default_val user_define_fn user_define_fn_path
            user_define_fn_res_type""",
        _refuse("Use a STRING field with raw_input_dim or label_dim."): "input_dim input_shape",
        _refuse("Drop such rows with a filter, or remove it."): "ignore_val",
    },
    "FeatureConfigV2": {
        USED: "features",
        _warn("TensorFlow places the tables.", _built_in): "embedding_on_cpu",
    },
    "FeatureConfig": {
        USED: """feature_name input_names feature_type embedding_name embedding_dim
            hash_bucket_size num_buckets boundaries separator kv_separator seq_multi_sep
            max_seq_len vocab_file vocab_list shared_names lookup_max_sel_elem_num combiner
            initializer precision min_val max_val normalizer_fn raw_input_dim sub_feature_type
            sequence_length expression combo_join_sep combo_input_seps sequence_combiner
            ev_params""",
        _warn("tables are not partitioned.", _built_in): "max_partitions",
    },
    "EVParams": {
        USED: "filter_freq steps_to_live max_capacity",
        _warn("a dynamic table grows with its ids, in main memory."): "use_cache init_capacity",
    },
    "SequenceCombiner": {USED: "attention multi_head_attention text_cnn"},
    "TextCNN": {USED: "filter_sizes num_filters pad_sequence_length activation mlp"},
    "MLP": {
        USED: """hidden_units dropout_ratio activation use_bn use_final_bn final_activation use_bias
            initializer use_bn_after_activation use_final_bias""",
        _warn("only the last layer is output.", _built_in): "add_to_outputs",
    },
    "Initializer": {
        USED: """truncated_normal_initializer random_normal_initializer glorot_normal_initializer
            constant_initializer""",
    },
    "TruncatedNormalInitializer": {USED: "mean stddev"},
    "RandomNormalInitializer": {USED: "mean stddev"},
    "ConstantInitializer": {USED: "consts"},
    "EasyRecModel": {
        USED: """model_class model_name feature_groups wide_and_deep deepfm multi_tower
            embedding_regularization label_name restore_filters ev_params""",
        _NEEDS_PLUG_IN: """model_params dummy fm dcn autoint dlrm cmbf uniter multi_tower_recall
            dssm mind dropoutnet metric_learning pdn dssm_senet dat mmoe esmm dbmtl
            simple_multi_task ple rocket_launching seq_att_groups variational_dropout backbone""",
        _refuse(
            "Use CLASSIFICATION, L2_LOSS or SIGMOID_L2_LOSS.",
            _unless("BINARY_CROSS_ENTROPY_LOSS", "L2_LOSS", "SIGMOID_L2_LOSS"),
        ): "loss_type",
        _refuse("A model gives one logit for each label. Remove it."): "num_class",
        _refuse(_ONE_LOSS, _training): "losses loss_weight_strategy",
        _refuse(_ONE_LOSS, lambda *args: _training(*args) or _built_in(*args)): "kd",
    },
    "FeatureGroupConfig": {
        USED: "group_name feature_names wide_deep",
        _NEEDS_PLUG_IN: "sequence_features",
        _warn("no negatives are sampled.", _built_in): "negative_sampler",
    },
    "WideAndDeep": {USED: "dnn final_dnn l2_regularization", _FOR_FINAL_DNN: "wide_output_dim"},
    "DeepFM": {
        USED: "dnn final_dnn wide_regularization dense_regularization",
        _FOR_FINAL_DNN: "wide_output_dim",
        _warn(
            "dense_regularization is set, and takes precedence.",
            lambda scope, setting: (
                _built_in(scope, setting) and setting.message.HasField("dense_regularization")
            ),
        ): "l2_regularization",
    },
    "MultiTower": {
        USED: "towers final_dnn l2_regularization",
        _NEEDS_PLUG_IN: "din_towers bst_towers",
    },
    "Tower": {USED: "input dnn"},
    "DNN": {USED: "hidden_units dropout_ratio activation use_bn"},
    "TrainConfig": {
        USED: "optimizer_config",
        _used_for(Duty.GRADIENTS): "gradient_clipping_by_norm freeze_gradient",
        _used_for(Duty.SEEDING): "random_seed",
        _used_for(Duty.LATE_POSITIVES): "late_positives",
        _used_for(Duty.STOPPING): "num_steps enable_oss_stop_signal dead_line",
        _used_for(Duty.FINE_TUNING): "fine_tune_checkpoint force_restore_shape_compatible",
        _used_for(Duty.CHECKPOINTS): """save_checkpoints_steps save_checkpoints_secs
            keep_checkpoint_max""",
        _used_for(Duty.RUNNING_STEPS): """log_step_count_steps inter_op_parallelism_threads
            intra_op_parallelism_threads fused_step use_xla incremental_checkpoints""",
        _warn(
            _BY_TF_CONFIG,
            _unless("CollectiveAllReduceStrategy", "MultiWorkerMirroredStrategy"),
        ): "train_distribute",
        _warn(_BY_TF_CONFIG): """sync_replicas num_gpus_per_worker protocol startup_delay_steps
            sparse_accumulator_type tensor_fuse""",
        _UNKNOWN: "save_summary_steps is_profiling summary_model_vars write_graph",
        _used_for(Duty.DELTAS): "incr_save_config",
        _refuse("Each weight is restored by its own name. Remove it."): "fine_tune_ckpt_var_map",
    },
    "IncrementSaveConfig": {
        USED: "sparse_save_secs sparse_save_steps",
        _warn(
            "each delta holds the dense weights too. Set sparse_save_secs or sparse_save_steps."
        ): "dense_save_secs dense_save_steps",
        _warn("deltas are files in the folder of their export."): "fs debug_save_update",
        _refuse(
            "Deltas are files in the folder of their export, which easyrec_stream.serving.Follower "
            "reads from a disk or object storage. Remove it.",
            _training,
        ): "kafka datahub",
    },
    "Optimizer": {
        USED: """rms_prop_optimizer momentum_optimizer adam_optimizer momentumw_optimizer
            adamw_optimizer adam_async_optimizer adagrad_optimizer ftrl_optimizer
            adam_asyncw_optimizer lazy_adam_optimizer""",
        _warn(
            "as in EasyRec, only that of the first optimizer_config counts.",
            lambda _, setting: "optimizer_config[0]" not in setting.path,
        ): "embedding_learning_rate_multiplier",
        _refuse("Weights are not averaged. Remove it."): "use_moving_average",
        _warn("weights are not averaged."): "moving_average_decay",
    },
    "RMSPropOptimizer": {USED: "learning_rate momentum_optimizer_value decay epsilon"},
    "MomentumWOptimizer": {USED: "learning_rate weight_decay momentum_optimizer_value"},
    "AdamWOptimizer": {USED: "learning_rate weight_decay beta1 beta2"},
    "AdamAsyncWOptimizer": {USED: "learning_rate weight_decay beta1 beta2"},
    "AdamAsyncOptimizer": {USED: "learning_rate beta1 beta2"},
    "MomentumOptimizer": {USED: "learning_rate momentum_optimizer_value"},
    "AdamOptimizer": {USED: "learning_rate beta1 beta2"},
    "LazyAdamOptimizer": {USED: "learning_rate beta1 beta2"},
    "AdagradOptimizer": {USED: "learning_rate initial_accumulator_value"},
    "FtrlOptimizer": {
        USED: """learning_rate learning_rate_power initial_accumulator_value l1_reg l2_reg
            l2_shrinkage_reg""",
    },
    "LearningRate": {
        USED: """constant_learning_rate exponential_decay_learning_rate manual_step_learning_rate
            cosine_decay_learning_rate poly_decay_learning_rate transformer_learning_rate""",
    },
    "ManualStepLearningRate": {USED: "initial_learning_rate schedule warmup"},
    "ManualStepLearningRate.LearningRateSchedule": {USED: "step learning_rate"},
    "CosineDecayLearningRate": {
        USED: """learning_rate_base total_steps warmup_learning_rate warmup_steps
            hold_base_rate_steps""",
    },
    "PolyDecayLearningRate": {USED: "learning_rate_base total_steps power end_learning_rate"},
    "TransformerLearningRate": {
        USED: "learning_rate_base hidden_size warmup_steps step_scaling_rate"
    },
    "ConstantLearningRate": {USED: "learning_rate"},
    "ExponentialDecayLearningRate": {
        USED: """initial_learning_rate decay_steps decay_factor staircase burnin_learning_rate
            burnin_steps min_learning_rate""",
    },
    "MonitorConfig": {
        USED: "enabled",
        _warn(
            "monitor_config is not enabled.", lambda _, setting: not setting.message.enabled
        ): """window_rows sample_rows keep_windows drift_tolerance drift_reference drift_ignore
            prometheus_port""",
        _warn(
            "no prometheus_port is served.",
            lambda _, setting: (
                not (setting.message.enabled and setting.message.HasField("prometheus_port"))
            ),
        ): "prometheus_host",
    },
    "EvalConfig": {
        USED: "metrics_set num_examples eval_interval_secs max_evals late_positives",
        _UNKNOWN: "save_graph eval_online",
    },
    "EvalMetrics": {
        USED: """auc gauc session_auc accuracy precision recall max_f1 mean_absolute_error
            mean_squared_error root_mean_squared_error""",
        _warn("this metric is not computed."): "recall_at_topk precision_at_topk",
    },
    "AUC": {_warn("AUC is exact, and needs no thresholds."): "num_thresholds"},
    "GAUC": {USED: "uid_field reduction"},
    "SessionAUC": {USED: "session_id_field reduction"},
    "ExportGate": {USED: "min_auc max_auc_drop max_calibration_error max_rows min_rows"},
    "ExportConfig": {
        _used_for(Duty.SERVING_INPUT): "multi_placeholder filter_inputs",
        _used_for(Duty.EXPORTS): "exporter_type exports_to_keep asset_files",
        _used_for(Duty.GATE): "gate",
        _warn(
            'it applies to exporter_type "latest" and "best".',
            lambda _, setting: (
                setting.message.HasField("exporter_type")
                and setting.message.exporter_type not in ("latest", "best")
            ),
            Duty.GATE,
        ): "export_interval_secs",
        _warn(
            'it applies to exporter_type "best".',
            lambda _, setting: setting.message.exporter_type != "best",
            Duty.EXPORTS,
        ): "best_exporter_metric metric_bigger",
        _refuse(
            "Training would continue past the point where EasyRec stops. Remove it, and set "
            'exporter_type: "best" to export only models that improve.',
            _training,
        ): "enable_early_stop",
        _warn(
            "it applies to enable_early_stop.",
            lambda _, setting: not setting.message.enable_early_stop,
        ): "early_stop_func early_stop_params max_check_steps",
        _warn("an export takes any number of rows."): "batch_size",
        _warn(
            "an export's inputs always have their fields' names.", duty=Duty.PLACEHOLDER_NAMES
        ): "placeholder_named_by_input",
        _refuse(
            "It would change the exported inputs or outputs. Remove it.",
            lambda scope, setting: (
                scope.purpose == "export" or setting.message.exporter_type != "none"
            ),
        ): "multi_value_fields auto_multi_value export_features export_rtp_outputs",
    },
}

RULES = {
    f"easyrec_stream.{message}.{name}": rule
    for message, rules in SUPPORT.items()
    for rule, names in rules.items()
    for name in names.split()
}


def refusals(scope: Scope) -> list[Problem]:
    return [
        Problem(f"{_shown(setting)} is not supported. {rule.advice}", setting.path)
        for setting, rule in _not_acted_on(scope, "refuse")
    ]


def cautions(scope: Scope, wanted: Callable[[Rule], bool] = lambda _: True) -> list[Problem]:
    return [
        Problem(f"{_shown(setting)} has no effect: {rule.advice}", setting.path)
        for setting, rule in _not_acted_on(scope, "warn")
        if wanted(rule)
    ]


def _not_acted_on(scope: Scope, action: str) -> Iterator[tuple[Setting, Rule]]:
    """The first use of each such field: a hundred features with one setting are one finding."""
    seen = set()
    for setting in scope.settings(lambda each: rule_of(each).action == "use"):
        rule, field = rule_of(setting), setting.field
        if rule.action != action or is_default(setting) or field.full_name in seen:
            continue
        if rule.when is None or rule.when(scope, setting):
            seen.add(field.full_name)
            yield setting, rule


def is_default(setting: Setting) -> bool:
    field = setting.field
    return not (field.message_type or is_repeated(field)) and setting.value == field.default_value


def rule_of(setting: Setting) -> Rule:
    return RULES.get(setting.field.full_name, _UNKNOWN)


def _enum_name(setting: Setting) -> str:
    return setting.field.enum_type.values_by_number[setting.value].name


def _shown(setting: Setting) -> str:
    return f"{setting.path} {_enum_name(setting)}" if setting.field.enum_type else setting.path
