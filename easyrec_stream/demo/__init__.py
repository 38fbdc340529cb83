"""A run that shows the promise: train on a local stream, kill the trainer, resume and count."""
