"""Rows to tensors. `settings`, `validate` and `checks` need no TensorFlow; the other modules do."""
