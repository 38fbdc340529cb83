"""Exactly-once streaming input for online recommendation training."""
