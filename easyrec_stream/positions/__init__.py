"""Positions and offsets: which rows of each shard have been processed, and their stored form."""
