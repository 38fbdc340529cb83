"""The stages that every reader shares, from shards to batches. No TensorFlow here."""
