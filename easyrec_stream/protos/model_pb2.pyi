from easyrec_stream.protos import feature_pb2 as _feature_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WideOrDeep(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DEEP: _ClassVar[WideOrDeep]
    WIDE: _ClassVar[WideOrDeep]
    WIDE_AND_DEEP: _ClassVar[WideOrDeep]

class LossType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CLASSIFICATION: _ClassVar[LossType]
    L2_LOSS: _ClassVar[LossType]
    SIGMOID_L2_LOSS: _ClassVar[LossType]
    CROSS_ENTROPY_LOSS: _ClassVar[LossType]
    SOFTMAX_CROSS_ENTROPY: _ClassVar[LossType]
    CIRCLE_LOSS: _ClassVar[LossType]
    MULTI_SIMILARITY_LOSS: _ClassVar[LossType]
    SOFTMAX_CROSS_ENTROPY_WITH_NEGATIVE_MINING: _ClassVar[LossType]
    PAIR_WISE_LOSS: _ClassVar[LossType]
    F1_REWEIGHTED_LOSS: _ClassVar[LossType]
    BINARY_FOCAL_LOSS: _ClassVar[LossType]
    PAIRWISE_FOCAL_LOSS: _ClassVar[LossType]
    PAIRWISE_LOGISTIC_LOSS: _ClassVar[LossType]
    PAIRWISE_HINGE_LOSS: _ClassVar[LossType]
    JRC_LOSS: _ClassVar[LossType]
    ORDER_CALIBRATE_LOSS: _ClassVar[LossType]
    BINARY_CROSS_ENTROPY_LOSS: _ClassVar[LossType]
    KL_DIVERGENCE_LOSS: _ClassVar[LossType]
    LISTWISE_RANK_LOSS: _ClassVar[LossType]
    LISTWISE_DISTILL_LOSS: _ClassVar[LossType]
    ZILN_LOSS: _ClassVar[LossType]
DEEP: WideOrDeep
WIDE: WideOrDeep
WIDE_AND_DEEP: WideOrDeep
CLASSIFICATION: LossType
L2_LOSS: LossType
SIGMOID_L2_LOSS: LossType
CROSS_ENTROPY_LOSS: LossType
SOFTMAX_CROSS_ENTROPY: LossType
CIRCLE_LOSS: LossType
MULTI_SIMILARITY_LOSS: LossType
SOFTMAX_CROSS_ENTROPY_WITH_NEGATIVE_MINING: LossType
PAIR_WISE_LOSS: LossType
F1_REWEIGHTED_LOSS: LossType
BINARY_FOCAL_LOSS: LossType
PAIRWISE_FOCAL_LOSS: LossType
PAIRWISE_LOGISTIC_LOSS: LossType
PAIRWISE_HINGE_LOSS: LossType
JRC_LOSS: LossType
ORDER_CALIBRATE_LOSS: LossType
BINARY_CROSS_ENTROPY_LOSS: LossType
KL_DIVERGENCE_LOSS: LossType
LISTWISE_RANK_LOSS: LossType
LISTWISE_DISTILL_LOSS: LossType
ZILN_LOSS: LossType

class EasyRecModel(_message.Message):
    __slots__ = ("model_class", "model_name", "feature_groups", "model_params", "dummy", "wide_and_deep", "deepfm", "multi_tower", "fm", "dcn", "autoint", "dlrm", "cmbf", "uniter", "multi_tower_recall", "dssm", "mind", "dropoutnet", "metric_learning", "pdn", "dssm_senet", "dat", "mmoe", "esmm", "dbmtl", "simple_multi_task", "ple", "rocket_launching", "seq_att_groups", "embedding_regularization", "loss_type", "num_class", "ev_params", "kd", "restore_filters", "variational_dropout", "losses", "loss_weight_strategy", "backbone", "label_name")
    class LossWeightStrategy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        Fixed: _ClassVar[EasyRecModel.LossWeightStrategy]
        Uncertainty: _ClassVar[EasyRecModel.LossWeightStrategy]
        Random: _ClassVar[EasyRecModel.LossWeightStrategy]
    Fixed: EasyRecModel.LossWeightStrategy
    Uncertainty: EasyRecModel.LossWeightStrategy
    Random: EasyRecModel.LossWeightStrategy
    MODEL_CLASS_FIELD_NUMBER: _ClassVar[int]
    MODEL_NAME_FIELD_NUMBER: _ClassVar[int]
    FEATURE_GROUPS_FIELD_NUMBER: _ClassVar[int]
    MODEL_PARAMS_FIELD_NUMBER: _ClassVar[int]
    DUMMY_FIELD_NUMBER: _ClassVar[int]
    WIDE_AND_DEEP_FIELD_NUMBER: _ClassVar[int]
    DEEPFM_FIELD_NUMBER: _ClassVar[int]
    MULTI_TOWER_FIELD_NUMBER: _ClassVar[int]
    FM_FIELD_NUMBER: _ClassVar[int]
    DCN_FIELD_NUMBER: _ClassVar[int]
    AUTOINT_FIELD_NUMBER: _ClassVar[int]
    DLRM_FIELD_NUMBER: _ClassVar[int]
    CMBF_FIELD_NUMBER: _ClassVar[int]
    UNITER_FIELD_NUMBER: _ClassVar[int]
    MULTI_TOWER_RECALL_FIELD_NUMBER: _ClassVar[int]
    DSSM_FIELD_NUMBER: _ClassVar[int]
    MIND_FIELD_NUMBER: _ClassVar[int]
    DROPOUTNET_FIELD_NUMBER: _ClassVar[int]
    METRIC_LEARNING_FIELD_NUMBER: _ClassVar[int]
    PDN_FIELD_NUMBER: _ClassVar[int]
    DSSM_SENET_FIELD_NUMBER: _ClassVar[int]
    DAT_FIELD_NUMBER: _ClassVar[int]
    MMOE_FIELD_NUMBER: _ClassVar[int]
    ESMM_FIELD_NUMBER: _ClassVar[int]
    DBMTL_FIELD_NUMBER: _ClassVar[int]
    SIMPLE_MULTI_TASK_FIELD_NUMBER: _ClassVar[int]
    PLE_FIELD_NUMBER: _ClassVar[int]
    ROCKET_LAUNCHING_FIELD_NUMBER: _ClassVar[int]
    SEQ_ATT_GROUPS_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_REGULARIZATION_FIELD_NUMBER: _ClassVar[int]
    LOSS_TYPE_FIELD_NUMBER: _ClassVar[int]
    NUM_CLASS_FIELD_NUMBER: _ClassVar[int]
    EV_PARAMS_FIELD_NUMBER: _ClassVar[int]
    KD_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FILTERS_FIELD_NUMBER: _ClassVar[int]
    VARIATIONAL_DROPOUT_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    LOSS_WEIGHT_STRATEGY_FIELD_NUMBER: _ClassVar[int]
    BACKBONE_FIELD_NUMBER: _ClassVar[int]
    LABEL_NAME_FIELD_NUMBER: _ClassVar[int]
    model_class: str
    model_name: str
    feature_groups: _containers.RepeatedCompositeFieldContainer[FeatureGroupConfig]
    model_params: ModelBlock
    dummy: ModelBlock
    wide_and_deep: WideAndDeep
    deepfm: DeepFM
    multi_tower: MultiTower
    fm: ModelBlock
    dcn: ModelBlock
    autoint: ModelBlock
    dlrm: ModelBlock
    cmbf: ModelBlock
    uniter: ModelBlock
    multi_tower_recall: ModelBlock
    dssm: ModelBlock
    mind: ModelBlock
    dropoutnet: ModelBlock
    metric_learning: ModelBlock
    pdn: ModelBlock
    dssm_senet: ModelBlock
    dat: ModelBlock
    mmoe: ModelBlock
    esmm: ModelBlock
    dbmtl: ModelBlock
    simple_multi_task: ModelBlock
    ple: ModelBlock
    rocket_launching: ModelBlock
    seq_att_groups: _containers.RepeatedCompositeFieldContainer[SeqAttGroupConfig]
    embedding_regularization: float
    loss_type: LossType
    num_class: int
    ev_params: _feature_pb2.EVParams
    kd: _containers.RepeatedCompositeFieldContainer[ModelBlock]
    restore_filters: _containers.RepeatedScalarFieldContainer[str]
    variational_dropout: ModelBlock
    losses: _containers.RepeatedCompositeFieldContainer[ModelBlock]
    loss_weight_strategy: EasyRecModel.LossWeightStrategy
    backbone: ModelBlock
    label_name: str
    def __init__(self, model_class: _Optional[str] = ..., model_name: _Optional[str] = ..., feature_groups: _Optional[_Iterable[_Union[FeatureGroupConfig, _Mapping]]] = ..., model_params: _Optional[_Union[ModelBlock, _Mapping]] = ..., dummy: _Optional[_Union[ModelBlock, _Mapping]] = ..., wide_and_deep: _Optional[_Union[WideAndDeep, _Mapping]] = ..., deepfm: _Optional[_Union[DeepFM, _Mapping]] = ..., multi_tower: _Optional[_Union[MultiTower, _Mapping]] = ..., fm: _Optional[_Union[ModelBlock, _Mapping]] = ..., dcn: _Optional[_Union[ModelBlock, _Mapping]] = ..., autoint: _Optional[_Union[ModelBlock, _Mapping]] = ..., dlrm: _Optional[_Union[ModelBlock, _Mapping]] = ..., cmbf: _Optional[_Union[ModelBlock, _Mapping]] = ..., uniter: _Optional[_Union[ModelBlock, _Mapping]] = ..., multi_tower_recall: _Optional[_Union[ModelBlock, _Mapping]] = ..., dssm: _Optional[_Union[ModelBlock, _Mapping]] = ..., mind: _Optional[_Union[ModelBlock, _Mapping]] = ..., dropoutnet: _Optional[_Union[ModelBlock, _Mapping]] = ..., metric_learning: _Optional[_Union[ModelBlock, _Mapping]] = ..., pdn: _Optional[_Union[ModelBlock, _Mapping]] = ..., dssm_senet: _Optional[_Union[ModelBlock, _Mapping]] = ..., dat: _Optional[_Union[ModelBlock, _Mapping]] = ..., mmoe: _Optional[_Union[ModelBlock, _Mapping]] = ..., esmm: _Optional[_Union[ModelBlock, _Mapping]] = ..., dbmtl: _Optional[_Union[ModelBlock, _Mapping]] = ..., simple_multi_task: _Optional[_Union[ModelBlock, _Mapping]] = ..., ple: _Optional[_Union[ModelBlock, _Mapping]] = ..., rocket_launching: _Optional[_Union[ModelBlock, _Mapping]] = ..., seq_att_groups: _Optional[_Iterable[_Union[SeqAttGroupConfig, _Mapping]]] = ..., embedding_regularization: _Optional[float] = ..., loss_type: _Optional[_Union[LossType, str]] = ..., num_class: _Optional[int] = ..., ev_params: _Optional[_Union[_feature_pb2.EVParams, _Mapping]] = ..., kd: _Optional[_Iterable[_Union[ModelBlock, _Mapping]]] = ..., restore_filters: _Optional[_Iterable[str]] = ..., variational_dropout: _Optional[_Union[ModelBlock, _Mapping]] = ..., losses: _Optional[_Iterable[_Union[ModelBlock, _Mapping]]] = ..., loss_weight_strategy: _Optional[_Union[EasyRecModel.LossWeightStrategy, str]] = ..., backbone: _Optional[_Union[ModelBlock, _Mapping]] = ..., label_name: _Optional[str] = ...) -> None: ...

class FeatureGroupConfig(_message.Message):
    __slots__ = ("group_name", "feature_names", "wide_deep", "sequence_features", "negative_sampler")
    GROUP_NAME_FIELD_NUMBER: _ClassVar[int]
    FEATURE_NAMES_FIELD_NUMBER: _ClassVar[int]
    WIDE_DEEP_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FEATURES_FIELD_NUMBER: _ClassVar[int]
    NEGATIVE_SAMPLER_FIELD_NUMBER: _ClassVar[int]
    group_name: str
    feature_names: _containers.RepeatedScalarFieldContainer[str]
    wide_deep: WideOrDeep
    sequence_features: _containers.RepeatedCompositeFieldContainer[SeqAttGroupConfig]
    negative_sampler: bool
    def __init__(self, group_name: _Optional[str] = ..., feature_names: _Optional[_Iterable[str]] = ..., wide_deep: _Optional[_Union[WideOrDeep, str]] = ..., sequence_features: _Optional[_Iterable[_Union[SeqAttGroupConfig, _Mapping]]] = ..., negative_sampler: bool = ...) -> None: ...

class SeqAttGroupConfig(_message.Message):
    __slots__ = ("group_name", "seq_att_map", "tf_summary", "seq_dnn", "allow_key_search", "need_key_feature", "allow_key_transform", "transform_dnn")
    GROUP_NAME_FIELD_NUMBER: _ClassVar[int]
    SEQ_ATT_MAP_FIELD_NUMBER: _ClassVar[int]
    TF_SUMMARY_FIELD_NUMBER: _ClassVar[int]
    SEQ_DNN_FIELD_NUMBER: _ClassVar[int]
    ALLOW_KEY_SEARCH_FIELD_NUMBER: _ClassVar[int]
    NEED_KEY_FEATURE_FIELD_NUMBER: _ClassVar[int]
    ALLOW_KEY_TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_DNN_FIELD_NUMBER: _ClassVar[int]
    group_name: str
    seq_att_map: _containers.RepeatedCompositeFieldContainer[SeqAttMap]
    tf_summary: bool
    seq_dnn: DNN
    allow_key_search: bool
    need_key_feature: bool
    allow_key_transform: bool
    transform_dnn: bool
    def __init__(self, group_name: _Optional[str] = ..., seq_att_map: _Optional[_Iterable[_Union[SeqAttMap, _Mapping]]] = ..., tf_summary: bool = ..., seq_dnn: _Optional[_Union[DNN, _Mapping]] = ..., allow_key_search: bool = ..., need_key_feature: bool = ..., allow_key_transform: bool = ..., transform_dnn: bool = ...) -> None: ...

class SeqAttMap(_message.Message):
    __slots__ = ("key", "hist_seq", "aux_hist_seq")
    KEY_FIELD_NUMBER: _ClassVar[int]
    HIST_SEQ_FIELD_NUMBER: _ClassVar[int]
    AUX_HIST_SEQ_FIELD_NUMBER: _ClassVar[int]
    key: _containers.RepeatedScalarFieldContainer[str]
    hist_seq: _containers.RepeatedScalarFieldContainer[str]
    aux_hist_seq: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, key: _Optional[_Iterable[str]] = ..., hist_seq: _Optional[_Iterable[str]] = ..., aux_hist_seq: _Optional[_Iterable[str]] = ...) -> None: ...

class DNN(_message.Message):
    __slots__ = ("hidden_units", "dropout_ratio", "activation", "use_bn")
    HIDDEN_UNITS_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_RATIO_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    USE_BN_FIELD_NUMBER: _ClassVar[int]
    hidden_units: _containers.RepeatedScalarFieldContainer[int]
    dropout_ratio: _containers.RepeatedScalarFieldContainer[float]
    activation: str
    use_bn: bool
    def __init__(self, hidden_units: _Optional[_Iterable[int]] = ..., dropout_ratio: _Optional[_Iterable[float]] = ..., activation: _Optional[str] = ..., use_bn: bool = ...) -> None: ...

class WideAndDeep(_message.Message):
    __slots__ = ("wide_output_dim", "dnn", "final_dnn", "l2_regularization")
    WIDE_OUTPUT_DIM_FIELD_NUMBER: _ClassVar[int]
    DNN_FIELD_NUMBER: _ClassVar[int]
    FINAL_DNN_FIELD_NUMBER: _ClassVar[int]
    L2_REGULARIZATION_FIELD_NUMBER: _ClassVar[int]
    wide_output_dim: int
    dnn: DNN
    final_dnn: DNN
    l2_regularization: float
    def __init__(self, wide_output_dim: _Optional[int] = ..., dnn: _Optional[_Union[DNN, _Mapping]] = ..., final_dnn: _Optional[_Union[DNN, _Mapping]] = ..., l2_regularization: _Optional[float] = ...) -> None: ...

class DeepFM(_message.Message):
    __slots__ = ("dnn", "final_dnn", "wide_output_dim", "wide_regularization", "dense_regularization", "l2_regularization")
    DNN_FIELD_NUMBER: _ClassVar[int]
    FINAL_DNN_FIELD_NUMBER: _ClassVar[int]
    WIDE_OUTPUT_DIM_FIELD_NUMBER: _ClassVar[int]
    WIDE_REGULARIZATION_FIELD_NUMBER: _ClassVar[int]
    DENSE_REGULARIZATION_FIELD_NUMBER: _ClassVar[int]
    L2_REGULARIZATION_FIELD_NUMBER: _ClassVar[int]
    dnn: DNN
    final_dnn: DNN
    wide_output_dim: int
    wide_regularization: float
    dense_regularization: float
    l2_regularization: float
    def __init__(self, dnn: _Optional[_Union[DNN, _Mapping]] = ..., final_dnn: _Optional[_Union[DNN, _Mapping]] = ..., wide_output_dim: _Optional[int] = ..., wide_regularization: _Optional[float] = ..., dense_regularization: _Optional[float] = ..., l2_regularization: _Optional[float] = ...) -> None: ...

class MultiTower(_message.Message):
    __slots__ = ("towers", "final_dnn", "l2_regularization", "din_towers", "bst_towers")
    TOWERS_FIELD_NUMBER: _ClassVar[int]
    FINAL_DNN_FIELD_NUMBER: _ClassVar[int]
    L2_REGULARIZATION_FIELD_NUMBER: _ClassVar[int]
    DIN_TOWERS_FIELD_NUMBER: _ClassVar[int]
    BST_TOWERS_FIELD_NUMBER: _ClassVar[int]
    towers: _containers.RepeatedCompositeFieldContainer[Tower]
    final_dnn: DNN
    l2_regularization: float
    din_towers: _containers.RepeatedCompositeFieldContainer[DINTower]
    bst_towers: _containers.RepeatedCompositeFieldContainer[BSTTower]
    def __init__(self, towers: _Optional[_Iterable[_Union[Tower, _Mapping]]] = ..., final_dnn: _Optional[_Union[DNN, _Mapping]] = ..., l2_regularization: _Optional[float] = ..., din_towers: _Optional[_Iterable[_Union[DINTower, _Mapping]]] = ..., bst_towers: _Optional[_Iterable[_Union[BSTTower, _Mapping]]] = ...) -> None: ...

class Tower(_message.Message):
    __slots__ = ("input", "dnn")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DNN_FIELD_NUMBER: _ClassVar[int]
    input: str
    dnn: DNN
    def __init__(self, input: _Optional[str] = ..., dnn: _Optional[_Union[DNN, _Mapping]] = ...) -> None: ...

class DINTower(_message.Message):
    __slots__ = ("input", "dnn")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DNN_FIELD_NUMBER: _ClassVar[int]
    input: str
    dnn: DNN
    def __init__(self, input: _Optional[str] = ..., dnn: _Optional[_Union[DNN, _Mapping]] = ...) -> None: ...

class BSTTower(_message.Message):
    __slots__ = ("input", "seq_len", "multi_head_size")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SEQ_LEN_FIELD_NUMBER: _ClassVar[int]
    MULTI_HEAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    input: str
    seq_len: int
    multi_head_size: int
    def __init__(self, input: _Optional[str] = ..., seq_len: _Optional[int] = ..., multi_head_size: _Optional[int] = ...) -> None: ...

class ModelBlock(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...
