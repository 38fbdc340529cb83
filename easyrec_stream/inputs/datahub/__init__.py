"""The DataHub reader."""
