"""Finds the variables of a graph that have diverged."""

from typing import Any

import numpy as np
import tensorflow as tf


class FiniteCheck:
    """Adds its ops to the default graph. They run where the variables are, and copy none."""

    def __init__(self) -> None:
        self._variables = [v for v in tf.compat.v1.global_variables() if v.dtype.is_floating]
        self._checks = []
        for variable in self._variables:
            with tf.device(variable.device):
                self._checks.append(tf.reduce_all(tf.math.is_finite(variable)))

    def problem(self, sess: Any) -> str | None:
        for variable, is_finite in zip(self._variables, sess.run(self._checks), strict=True):
            if is_finite:
                continue
            value, initial = sess.run([variable, variable.initial_value])
            # A mask or a running minimum is built with infinities on purpose.
            if np.isnan(value).any() or np.isfinite(initial).all():
                return f"{variable.op.name} is no longer finite"
        return None
