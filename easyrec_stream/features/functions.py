"""Finds the functions that a config names. Config text is imported by name, never evaluated."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from easyrec_stream.errors import ConfigError

# NumPy doubles of the TensorFlow functions that can turn a finite number into NaN or infinity,
# so that such a row is rejected before it reaches them.
_DOUBLES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "reciprocal": np.reciprocal,
    "rsqrt": lambda values: 1 / np.sqrt(values),
    "sqrt": np.sqrt,
    "square": np.square,
}


def numpy_double(path: str) -> Callable[[np.ndarray], np.ndarray] | None:
    parts = _parts(path)
    return _DOUBLES.get(parts[-1]) if parts[0] in ("tf", "tensorflow") else None


def is_import_path(path: str) -> bool:
    parts = _parts(path)
    return len(parts) > 1 and all(part.isidentifier() for part in parts)


def load_function(path: str, setting: str) -> Callable[..., Any]:
    """Imports `package.module.name` or `package.module:name`; `tf.` stands for TensorFlow."""
    if not is_import_path(path):
        raise ConfigError(f"{setting} {path!r} must be an import path such as 'my_module:my_fn'.")
    parts = _parts(path)
    if parts[0] in ("tf", "tensorflow"):
        tf = importlib.import_module("tensorflow")
        # EasyRec's `tf` is the version 1 interface, with names such as tf.log.
        found = _attribute(tf, parts[1:]) or _attribute(tf.compat.v1, parts[1:])
    else:
        module = path.partition(":")[0] if ":" in path else path.rpartition(".")[0]
        found = _attribute(_import(module, path, setting), parts[module.count(".") + 1 :])
    if not callable(found):
        raise ConfigError(f"{setting} {path!r}: that module has no function {parts[-1]!r}.")
    return found


def load_function_from_file(file: str, path: str, setting: str) -> Callable[..., Any]:
    """Takes the function named by the last part of `path` from a Python file."""
    spec = importlib.util.spec_from_file_location(f"easyrec_stream_user_{abs(hash(file))}", file)
    if spec is None or spec.loader is None or not os.path.isfile(file):
        raise ConfigError(f"{setting}_path {file!r} must be a local .py file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise ConfigError(f"{setting}_path {file!r} failed to load: {error!r}") from error
    name = _parts(path)[-1]
    found = getattr(module, name, None)
    if not callable(found):
        raise ConfigError(f"{setting} {path!r}: {file} has no function {name!r}.")
    return found


def _parts(path: str) -> list[str]:
    return path.replace(":", ".", 1).split(".")


def _attribute(owner: Any, names: list[str]) -> Any:
    for name in names:
        owner = getattr(owner, name, None)
    return owner


def _import(module: str, path: str, setting: str) -> Any:
    # A console script, unlike `python -m`, leaves the working directory off the path.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        return importlib.import_module(module)
    except Exception as error:
        raise ConfigError(
            f"{setting} {path!r}: importing {module!r} failed ({type(error).__name__}: {error}). "
            "It must be installed, on PYTHONPATH or in the working directory."
        ) from error
