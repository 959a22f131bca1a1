"""Parquet as each library writes it, in each compression, gives what the same rows give as JSONL."""

import json
import subprocess
from functools import partial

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
FRAME = pandas.DataFrame(ROWS).astype({"data_source": "category"})
ARROW, OTHERS = "none snappy gzip brotli lz4 zstd", "uncompressed snappy gzip brotli lz4 zstd"
WRITERS = {
    "pyarrow": (ARROW, partial(pyarrow.parquet.write_table, TABLE)),
    "pyarrow, v2": (ARROW, partial(pyarrow.parquet.write_table, TABLE, row_group_size=1, data_page_version="2.0")),
    "pandas": (ARROW, FRAME.to_parquet),
    "datasets": ("its-own", lambda path, compression: datasets.Dataset(TABLE).to_parquet(path)),
    "polars": (OTHERS, polars.from_arrow(TABLE).write_parquet),
    "duckdb": (OTHERS, duckdb.from_arrow(TABLE).write_parquet),
}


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
        write(path := str(tmp_path / f"{compression}.parquet"), compression=compression)
        assert rollout(path) == want, compression
