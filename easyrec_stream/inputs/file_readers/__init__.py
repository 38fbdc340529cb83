"""The subclasses of `Input` that read files and snapshots. `base` cuts files into shards."""
