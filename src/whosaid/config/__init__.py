"""The one config model, and how a YAML file becomes it."""

from whosaid.config.loading import load_config
from whosaid.config.model import Config

__all__ = ["Config", "load_config"]
