"""A config without its secrets, for whatever prints or saves one."""

import copy
import functools
import importlib
import re
from typing import Any, TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from easyrec_stream.config.messages import Setting, is_map, is_repeated, walk
from easyrec_stream.logs import hide_credentials, without_credentials

M = TypeVar("M", bound=Message)

_SECRET_FIELDS = {"akId", "akSecret", "security_token"}
_CLIENT_SETTINGS = {"config_global", "config_topic", "schema_registry_config"}
_ADDRESSES = {"endpoint", "region", "server", "schema_registry"}
# Client settings that are known to be harmless. Any other may be a password, a key or a token.
_PLAIN_SETTING = re.compile(
    r"\s*(security\.protocol|sasl\.mechanisms?|client\.id|isolation\.level|auto\.offset\.reset"
    r"|ssl\.ca\.location|[a-z.]+\.(ms|bytes|kbytes|messages))\s*=[\w./ -]*"
)
# The user:password@ of each address in a list. People leave a password's "/" unescaped.
_LOGIN = re.compile(r"((?:^|,)\s*(?:\w+://)?)[^,]*@")


def without_secrets(config: M) -> tuple[M, list[str]]:
    """A copy of our message or of EasyRec's, and the paths of the settings that held a secret.

    Besides keys, tokens and passwords, it leaves out a custom source's options, and Kafka settings
    that are not known to be harmless.
    """
    public = copy.deepcopy(config)
    return public, [setting.path for setting in walk(public) if _redact(setting)]


def redacted_text(config: Message) -> str:
    """The config without its secrets, as text that loads again."""
    return text_format.MessageToString(without_secrets(config)[0], as_utf8=True)


@functools.cache
def guard_easyrec() -> None:
    """For an EasyRec that is being imported, and saves its config before it makes any input."""
    hide_credentials()
    util: Any = importlib.import_module("easy_rec.python.utils.config_util")
    save = util.save_pipeline_config

    def save_without_secrets(config: Any, directory: str, *arguments: Any, **options: Any) -> None:
        # Saving anywhere else is the user's own code writing the user's own config.
        is_record = directory == config.model_dir and not (arguments or options)
        save(without_secrets(config)[0] if is_record else config, directory, *arguments, **options)

    util.save_pipeline_config = save_without_secrets


def _redact(setting: Setting) -> bool:
    """Removes the secrets that the setting holds, and returns whether there were any."""
    message, field = setting.message, setting.field
    # EasyRec's other maps hold the parameters of layers.
    if is_map(field) and field.name == "options":
        message.ClearField(field.name)
        return True
    texts = [text for _, text in setting.items() if field.type == field.TYPE_STRING]
    if (kept := _public_values(field.name, texts)) == texts:
        return False
    message.ClearField(field.name)
    if is_repeated(field):
        setting.value.extend(kept)
    elif kept or not message.IsInitialized():
        # EasyRec declares akId and akSecret as required, and its servers enforce that.
        setattr(message, field.name, kept[0] if kept else "")
    return True


def _public_values(name: str, texts: list[str]) -> list[str]:
    if name in _SECRET_FIELDS:
        return [text for text in texts if not text]
    if name in _CLIENT_SETTINGS:
        return [text for text in texts if _PLAIN_SETTING.fullmatch(text)]
    if name in _ADDRESSES:
        texts = [_LOGIN.sub(r"\1", text) for text in texts]
    return list(map(without_credentials, texts))
