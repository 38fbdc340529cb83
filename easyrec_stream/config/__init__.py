"""Loading, overriding and validating the config."""

from easyrec_stream.config.load import load_config, parse_config

__all__ = ["load_config", "parse_config"]
