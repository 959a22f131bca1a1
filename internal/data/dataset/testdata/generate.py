"""Writes the Parquet files in this folder with pyarrow, as users' files are written."""

import datetime
import decimal
import pathlib

import pyarrow as pa
import pyarrow.parquet as pq

here = pathlib.Path(__file__).parent

chats = pa.Table.from_pylist([
    {
        "data_source": "sums",
        "prompt": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "1 + 1?", "name": "Zoë"}],
        "reward_model": {"style": "rule", "ground_truth": {"numbers": [1, 1], "target": 2}},
    },
    {
        "data_source": "sums",
        "prompt": [{"role": "user", "content": "Make 5.\n<think>"}],
        "reward_model": {"style": "rule", "ground_truth": {"numbers": [], "target": None}},
    },
    {"data_source": None, "prompt": [{"role": "user", "content": "答案?"}], "reward_model": None},
])
pq.write_table(chats, here / "chats.parquet", row_group_size=2, store_schema=False)
pq.write_table(chats, here / "chats_zstd_v2.parquet", compression="zstd", data_page_version="2.0",
               use_compliant_nested_type=False, store_schema=False)

noon = datetime.datetime(2024, 2, 29, 12, 0, 1, 500000)
types = pa.table({
    "prompt": [[7, 8]],
    "bytes": [b"\xff\x00"],
    "local": pa.array([noon], pa.timestamp("us")),
    "utc": pa.array([noon], pa.timestamp("ms", "UTC")),
    "date": [noon.date()],
    "time": [noon.time()],
    "price": [decimal.Decimal("-1.50")],
    "u64": pa.array([2**64 - 1], pa.uint64()),
    "u32": pa.array([2**32 - 1], pa.uint32()),
    "i8": pa.array([-1], pa.int8()),
    "floats": pa.array([[0.1, 1, float("nan")]], pa.list_(pa.float32())),
    "map": pa.array([[(3, True), (4, None)]], pa.map_(pa.int32(), pa.bool_())),
    "nested": [[[1, None], [], None, [2]]],
})
pq.write_table(types, here / "types.parquet", store_schema=False)
