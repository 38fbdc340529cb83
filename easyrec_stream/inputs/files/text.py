"""A text file as UTF-8 with line feeds, whole or in parts."""

import codecs
import contextlib
from collections.abc import Iterable, Iterator

import pyarrow as pa
import webencodings

from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.files import content
from easyrec_stream.inputs.files.csv_records import HOLE, SPAN_BYTES, Dialect, Records
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.paths import open_file, stamp_of
from easyrec_stream.protos.dataset_pb2 import DatasetConfig

_HEAD_BYTES = 1 << 18
# Bytes that do not decode become a lone surrogate, so the UTF-8 check rejects just their record.
_MARK_BAD_BYTES = "easyrec_stream"
codecs.register_error(_MARK_BAD_BYTES, lambda error: ("\udcff", getattr(error, "end", 0)))


class TextFile:
    def __init__(self, path: str, data: DatasetConfig) -> None:
        self.path = path
        self._limit = content.RecordLimit(path, data)
        is_zlib = data.data_compression_type.upper() == "ZLIB"
        self._codec = content.codec_of(path, content.first_bytes(path), is_zlib)
        head = _head(content.blocks(path, 0, self._codec))
        if kind := content.kind_of(head):
            advice = "Extract it, or save it as CSV, JSON Lines or Parquet."
            if kind == "Parquet":
                advice = "Set data_config.input_type to ParquetInput."
            raise ConfigError(f"{path!r} is not a text file: its format is {kind}. {advice}")
        # A byte-order mark wins over the setting.
        text, self._encoding = webencodings.decode(head, _declared(data.file_encoding))
        self._is_utf8 = self._encoding.name == "utf-8"
        if "\0" in text.partition("\n")[0] and HOLE not in head and data.file_encoding != "utf-8":
            raise ConfigError(
                f"The first line of {path!r} holds zero bytes, as UTF-16 without a byte-order mark "
                "and UTF-32 do. Save it as UTF-8, or for UTF-16 set data_config.file_encoding to "
                '"utf-16-le" or "utf-16-be". If the zero bytes are data, set it to "utf-8".'
            )
        self._returns_end_lines = text.count("\r") > 2 * text.count("\n")
        #: Whether a byte of the file is a byte of the text.
        self.is_plain = self._is_utf8 and not (self._codec or self._returns_end_lines)
        #: The byte of the text that follows its byte-order mark.
        self.start = len(head) - len(head.removeprefix(codecs.BOM_UTF8))

    def head(self) -> bytes:
        """The first whole lines."""
        size = _HEAD_BYTES
        while len(head := _head(self._blocks(), size)) == size:
            if whole := head[: head.rfind(b"\n") + 1]:
                return whole
            self._limit.check(size)
            size = min(4 * size, self._limit.nbytes + 1)
        return head + b"\n"

    def records(self, part: FilePart, dialect: Dialect, first: int, line: int) -> Iterator[Records]:
        """The part's records. The file's begin at byte `first` of the text, on line `line`.

        Lines count from the file's start in its first part, and from 1 in each other.
        """
        if self.is_plain:
            start, stop = (self._record_at(at, dialect, first) for at in (part.start, part.stop))
            blocks = content.line_blocks(self.path, start, stop, part.on_read)
        else:
            blocks = content.between(self._blocks(), first, None)
        return dialect.records(blocks, 1 if part.start else line, self._limit)

    def all_records(self, dialect: Dialect) -> Iterator[Records]:
        size = stamp_of(self.path)[0]
        return self.records(FilePart(self.path, 0, size, size), dialect, self.start, 1)

    def _blocks(self) -> Iterator[bytes]:
        blocks = content.blocks(self.path, 0, self._codec)
        if not self._is_utf8:
            texts, _ = webencodings.iter_decode(blocks, self._encoding, _MARK_BAD_BYTES)
            blocks = (text.encode(errors="surrogatepass") for text in texts)
        if self._returns_end_lines:
            blocks = (block.replace(b"\r", b"\n") for block in blocks)
        return blocks

    def _record_at(self, byte: int, dialect: Dialect, first: int) -> int:
        """Where a part that is cut at `byte` really ends, and the next one starts."""
        if byte <= first:
            return first
        begin = max(first, byte - SPAN_BYTES - 1)
        ahead = SPAN_BYTES + (1 << 16)
        with open_file(self.path) as file:
            if byte >= (size := file.size()):
                return size
            if begin > first:
                begin += self._rest_of_line(file, begin)
            while True:
                text = file.read_at(max(0, byte - begin) + ahead, begin)
                last = begin + len(text) >= size
                ending = b"\n" if last and not text.endswith(b"\n") else b""
                found = dialect.safe_start(text + ending, byte - begin)
                if found is not None and (last or found + SPAN_BYTES <= len(text)):
                    return min(begin + found, size)
                self._limit.check(ahead - 2 * SPAN_BYTES)
                ahead += ahead // 2

    def _rest_of_line(self, file: pa.NativeFile, byte: int) -> int:
        passed = 0
        while block := file.read_at(_HEAD_BYTES, byte + passed):
            if (end := block.find(b"\n")) >= 0:
                return passed + end + 1
            passed += len(block)
            self._limit.check(passed)
        return passed


def _declared(name: str) -> webencodings.Encoding:
    """By Python's names and tables, which differ from the web's for such as `latin-1`."""
    try:
        b"a".decode(name or "utf-8", "ignore")
    except LookupError:
        raise ConfigError(
            f"data_config.file_encoding {name!r} is not a text encoding. "
            'Use a name such as "gb18030" or "cp1252".'
        ) from None
    codec = codecs.lookup(name or "utf-8")
    # These names say that there is a byte-order mark, and it decides.
    if codec.name in ("utf-8-sig", "utf-16", "utf-32"):
        return webencodings.UTF8
    return webencodings.Encoding(codec.name, codec)


def _head(blocks: Iterable[bytes], size: int = _HEAD_BYTES) -> bytes:
    head = b""
    with contextlib.suppress(content.DecompressionError):  # Reading reaches it too, and reports it.
        for block in blocks:
            head += block
            if len(head) >= size:
                break
    return head[:size]
