"""Snapshots: a bounded read kept as Parquet, to replay and to split."""
