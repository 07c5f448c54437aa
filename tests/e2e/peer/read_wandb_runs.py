"""Prints the name, history and summary of each offline run in ./wandb, from its transaction log."""

import json
import struct
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK_SIZE, HEADER_SIZE = 32768, 7
FULL, LAST = 1, 4


def read_records(path):
    """The log has LevelDB's format: blocks of fragments, each with a checksum, a length and a type."""
    data, offset, fragments = path.read_bytes(), HEADER_SIZE, b""
    while offset + HEADER_SIZE <= len(data):
        if -offset % BLOCK_SIZE in range(1, HEADER_SIZE):
            offset += -offset % BLOCK_SIZE
            continue
        _, length, kind = struct.unpack_from("<IHB", data, offset)
        offset += HEADER_SIZE + length
        fragments += data[offset - length : offset]
        if kind in (FULL, LAST):
            yield Record.FromString(fragments)
            fragments = b""


def to_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


runs = {}
for path in Path("wandb").glob("offline-run-*/*.wandb"):
    records = list(read_records(path))
    run = next(record.run for record in records if record.HasField("run"))
    runs[run.display_name] = {
        "project": run.project,
        "config": to_dict(run.config.update),
        "history": [to_dict(record.history.item) for record in records if record.HasField("history")],
        "summary": to_dict(item for record in records for item in record.summary.update),
    }
print(json.dumps(runs))
