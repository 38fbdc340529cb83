"""Readers of CSV, Parquet and TFRecord files."""
