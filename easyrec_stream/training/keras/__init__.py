"""The adapter behind `easyrec_stream.keras`."""
