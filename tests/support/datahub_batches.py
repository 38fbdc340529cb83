"""Writers of DataHub's two batch formats, for what pydatahub cannot write."""

import io
import struct

import fastavro
import google_crc32c

from easyrec_stream.inputs.datahub import wire

_FIXED = {
    "TINYINT": ("<q", "int"),
    "SMALLINT": ("<q", "int"),
    "INTEGER": ("<q", "int"),
    "BIGINT": ("<q", "long"),
    "TIMESTAMP": ("<q", "long"),
    "FLOAT": ("<f", "float"),
    "DOUBLE": ("<d", "double"),
    "BOOLEAN": ("<?", "boolean"),
}
_CODES = {None: 0, "deflate": 1, "lz4": 2, "zstd": 3, "zlib": 3}


def _bytes(value):
    return value if value is None or isinstance(value, bytes) else str(value).encode()


def binary_row(types, values, version=0):
    """`types` is a list of DataHub types."""
    bitmap = sum(1 << place for place, value in enumerate(values) if value is not None)
    head = struct.pack("<I", len(values)) + bitmap.to_bytes(-(-len(values) // 64) * 8, "little")
    slots = tail = b""
    for kind, value in zip(types, values, strict=True):
        if value is None:
            slot = b""
        elif kind in _FIXED:
            slot = struct.pack(_FIXED[kind][0], value)
        elif len(text := _bytes(value)) < 8:
            slot = text.ljust(7, b"\0") + bytes([0x80 + len(text)])
        else:
            slot = struct.pack("<II", len(text), len(head) + 8 * len(values) + len(tail))
            tail += text + bytes(-len(text) % 8)
        slots += slot.ljust(8, b"\0")
    body = head + slots + tail
    return struct.pack("<iiII", 0, version, len(body) + 20, len(body) + 16) + body + bytes(4)


def binary_batch(rows, compression=None):
    """`rows` come from `binary_row`."""
    return envelope(0, b"".join(rows), struct.pack("<I", len(rows)), compression)


def avro_body(types, rows, required=()):
    fields = []
    for place, kind in enumerate(types):
        avro = _FIXED[kind][1] if kind in _FIXED else "bytes"
        fields.append({"name": f"f{place}", "type": avro if place in required else ["null", avro]})
    fields.append({"name": "attributes", "type": ["null", {"type": "map", "values": "string"}]})
    schema = fastavro.parse_schema({"type": "record", "name": "record", "fields": fields})
    stream = io.BytesIO()
    for number, row in enumerate(rows):
        record = {
            f"f{place}": value if kind in _FIXED else _bytes(value)
            for place, (kind, value) in enumerate(zip(types, row, strict=True))
        }
        record["attributes"] = {"origin": "app"} if number % 2 else None
        fastavro.schemaless_writer(stream, schema, record)
    return stream.getvalue()


def avro_batch(types, rows, version=0, compression="zstd", counted=True, required=(), crc=True):
    """As the Go SDK writes it. Without `counted`, the header leaves the column count out."""
    header = avro_header(len(rows), version, len(types) if counted else None)
    return envelope(1, avro_body(types, rows, required), header, compression, crc)


def avro_header(row_count, version=0, column_count=None):
    count = b"" if column_count is None else struct.pack("<I", column_count)
    return struct.pack("<HiII", 2, version, 36 + len(count), row_count) + count


def envelope(version, raw, rest_of_header, compression=None, crc=True):
    body = wire.compress(raw, compression) if compression else raw
    size = 22 + len(rest_of_header) + len(body)
    checksum = google_crc32c.value(body) if crc else 0
    flags = _CODES[compression] | 8
    common = struct.pack("<4siIIIH", b"DHUB", version, size, len(raw), checksum, flags)
    return common + rest_of_header + body
