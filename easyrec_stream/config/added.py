"""The settings that only easyrec-stream has, which are kept out of EasyRec's own message.

EasyRec reads the rest, which may hold what we do not know, such as the block of a user's model.
"""

import re
from collections.abc import Iterable
from typing import Any

from easyrec_stream.config.bind import Binder
from easyrec_stream.config.convert import convert
from easyrec_stream.config.load import bind_entries, read_entries
from easyrec_stream.config.messages import MessageType, is_repeated, join
from easyrec_stream.config.overrides import apply_edits
from easyrec_stream.config.problems import Problem, config_error, described
from easyrec_stream.config.secrets import redacted_text
from easyrec_stream.config.syntax import Entry, Value
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

#: The blocks that EasyRec acts on. A setting there that it lacks would have no effect.
_MODEL_BLOCKS = ("train_config", "eval_config", "export_config", "model_config", "feature_config")
#: Turns our settings into comments in `pipeline.config`, which EasyRec's servers must parse.
_MARK = "# easyrec-stream: "


class AddedSettings:
    def __init__(self) -> None:
        self.config = EasyRecConfig()

    def load(self, text: str, file: str, theirs: Any) -> None:
        """Fills EasyRec's message from a config's text, and keeps the settings that it lacks."""
        entries, is_json, problems = read_entries(text)
        known, added = _divide(entries, theirs.DESCRIPTOR, EasyRecConfig.DESCRIPTOR, "", problems)
        bind_entries(known, theirs, is_json, file, problems)
        self.config.Clear()
        marked, _, problems = read_entries("\n".join(re.findall(f"(?m)^{_MARK}(.*)", text)))
        bind_entries(marked, self.config, False, file, problems)
        bind_entries(added, self.config, is_json, file, [])

    @staticmethod
    def claims(path: str, theirs: MessageType) -> bool:
        """Whether this path names one of our settings rather than one of EasyRec's."""
        if not re.fullmatch(r"[\w.]+", path):
            return False
        *blocks, name = path.split(".")
        entry = Entry(name, None, Value("list"))
        for block in reversed(blocks):
            entry = Entry(block, None, Value("block", entries=[entry]))
        problems: list[Problem] = []
        _, added = _divide([entry], theirs, EasyRecConfig.DESCRIPTOR, "", problems)
        if problems:
            raise config_error(described(problems))
        return bool(added)

    def edit(self, theirs: Any, edits: Iterable[Entry]) -> None:
        problems = []
        for edit in edits:
            is_ours = self.claims(edit.name, theirs.DESCRIPTOR)
            problems += apply_edits(self.config if is_ours else theirs, [edit])
        if problems:
            raise config_error(problems)

    def joined_with(self, theirs: Any) -> EasyRecConfig:
        """The whole config, with whatever EasyRec has changed or expanded since `load`."""
        whole = convert(theirs, EasyRecConfig, known_only=_MODEL_BLOCKS[:-1])
        added = EasyRecConfig()
        added.CopyFrom(self.config)
        for side in ("train_path", "eval_path"):
            # A flag may have put files in the place of the source that these were added to.
            field, wanted = added.WhichOneof(side), whole.WhichOneof(side)
            if field and wanted not in (None, field):
                added.ClearField(field)
        if whole.data_config.HasField("input_type"):
            added.data_config.ClearField("input_type")
        whole.MergeFrom(added)
        return whole

    def as_comments(self) -> str:
        """Lines that `load` reads as settings. They hold no secrets."""
        return "".join(f"{_MARK}{line}\n" for line in redacted_text(self.config).split("\n")[:-1])


def _divide(
    entries: list[Entry], theirs: MessageType, ours: MessageType, path: str, problems: list[Problem]
) -> tuple[list[Entry], list[Entry]]:
    """The entries for EasyRec's message and those for ours. A block may be in both."""
    known: list[Entry] = []
    added: list[Entry] = []
    for entry in entries:
        their_field, our_field = Binder.field(theirs, entry.name), Binder.field(ours, entry.name)
        place, value = join(path, entry.name), entry.value
        if our_field is None:
            # A misspelt name of ours is reported with our names to choose from.
            is_known = their_field or place.startswith(_MODEL_BLOCKS)
            (known if is_known else added).append(entry)
        elif their_field is None and place.startswith(_MODEL_BLOCKS):
            text = f"The installed EasyRec has no setting {place}. Remove it."
            problems.append(Problem(text, line=entry.line))
        elif their_field is None or (
            place == "data_config.input_type" and _lacks_enum_value(their_field, value)
        ):
            added.append(entry)
        elif value.kind == "block" and their_field.message_type and not is_repeated(their_field):
            inner = _divide(
                value.entries, their_field.message_type, our_field.message_type, place, problems
            )
            known.append(_block(entry, inner[0]))
            added += [_block(entry, inner[1])] if inner[1] else []
        else:
            known.append(entry)
    return known, added


def _lacks_enum_value(field: Any, value: Value) -> bool:
    return bool(value.pieces) and value.pieces[0] not in field.enum_type.values_by_name


def _block(entry: Entry, entries: list[Entry]) -> Entry:
    return Entry(entry.name, entry.line, Value("block", entry.value.line, entries=entries))
