"""Writes the Parquet files in samples/. Requires pyarrow."""

import json
from pathlib import Path

import pyarrow
from pyarrow import parquet

directory = Path(__file__).parent / "samples"
rows = [json.loads(line) for line in (directory / "chats.jsonl").read_text("utf-8").splitlines()]
for codec in "snappy", "zstd":
    path = directory / f"chats-{codec}.parquet"
    parquet.write_table(pyarrow.Table.from_pylist(rows), path, compression=codec, row_group_size=1)
parquet.write_table(pyarrow.table({"prompt": ["Q"] * 1_000_001}), directory / "long.parquet")
