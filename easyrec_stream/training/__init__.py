"""Training: the loop, checkpoints and models. Importing this package imports no TensorFlow."""
