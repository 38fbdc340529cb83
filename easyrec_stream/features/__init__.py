"""Rows to tensors. Importing this package, `validate` or `checks` does not import TensorFlow."""
