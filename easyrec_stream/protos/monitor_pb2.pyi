from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class MonitorConfig(_message.Message):
    __slots__ = ("enabled", "window_rows", "sample_rows", "keep_windows", "drift_tolerance", "drift_reference", "drift_ignore", "prometheus_port", "prometheus_host")
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    WINDOW_ROWS_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_ROWS_FIELD_NUMBER: _ClassVar[int]
    KEEP_WINDOWS_FIELD_NUMBER: _ClassVar[int]
    DRIFT_TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    DRIFT_REFERENCE_FIELD_NUMBER: _ClassVar[int]
    DRIFT_IGNORE_FIELD_NUMBER: _ClassVar[int]
    PROMETHEUS_PORT_FIELD_NUMBER: _ClassVar[int]
    PROMETHEUS_HOST_FIELD_NUMBER: _ClassVar[int]
    enabled: bool
    window_rows: int
    sample_rows: int
    keep_windows: int
    drift_tolerance: float
    drift_reference: str
    drift_ignore: _containers.RepeatedScalarFieldContainer[str]
    prometheus_port: int
    prometheus_host: str
    def __init__(self, enabled: bool = ..., window_rows: _Optional[int] = ..., sample_rows: _Optional[int] = ..., keep_windows: _Optional[int] = ..., drift_tolerance: _Optional[float] = ..., drift_reference: _Optional[str] = ..., drift_ignore: _Optional[_Iterable[str]] = ..., prometheus_port: _Optional[int] = ..., prometheus_host: _Optional[str] = ...) -> None: ...
