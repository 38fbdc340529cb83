"""Lists input files and parses their formats, for the file readers, samplers and snapshots."""
