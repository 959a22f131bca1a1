"""Parquet as each library writes it, in each compression, gives what the same rows give as JSONL."""

import json
import subprocess

import datasets
import duckdb
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest

ROWS = [
    {
        "prompt": [{"role": "user", "content": f"Is {i} é?"}],
        "data_source": "openai/gsm8k",
        "reward_model": {"ground_truth": str(i)},
        "extra_info": {"index": i, "hard": i > 1 or None, "steps": list(range(i)), "share": i / 4},
    }
    for i in range(3)
]
TABLE = pyarrow.Table.from_pylist(ROWS)
ARROW = "none snappy gzip brotli lz4 zstd"
WRITERS = {
    "pyarrow": (ARROW, lambda path, c: pyarrow.parquet.write_table(TABLE, path, compression=c)),
    "pyarrow, v2": (ARROW, lambda path, c: pyarrow.parquet.write_table(TABLE, path, 1, compression=c, data_page_version="2.0")),
    "pandas": (ARROW, lambda path, c: pandas.DataFrame(ROWS).astype({"data_source": "category"}).to_parquet(path, compression=c)),
    "datasets": ("its-own", lambda path, _: datasets.Dataset(TABLE).to_parquet(path)),
    "polars": (
        "uncompressed snappy gzip brotli lz4 zstd",
        lambda path, c: polars.from_arrow(TABLE).write_parquet(path, compression=c),
    ),
    "duckdb": (
        "uncompressed snappy gzip brotli lz4 zstd",
        lambda path, c: duckdb.from_arrow(TABLE).write_parquet(path, compression=c),
    ),
}  # fmt: skip


@pytest.mark.parametrize("writer", WRITERS)
def test_every_compression(treepo, tiny, tmp_path, writer):
    def rollout(path):
        flags = ["--seed", "1", "--max-width", "1", "--max-tokens", "1", "--threads", "1"]
        out = subprocess.check_output([treepo, "rollout", "--model", tiny[0], "--data", path, *flags])
        return [json.loads(line) for line in out.splitlines()]

    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    want = rollout(tmp_path / "rows.jsonl")
    assert [row["extra_info"] for row in want] == [row["extra_info"] for row in ROWS]
    compressions, write = WRITERS[writer]
    for compression in compressions.split():
        write(path := str(tmp_path / f"{compression}.parquet"), compression)
        assert rollout(path) == want, compression
