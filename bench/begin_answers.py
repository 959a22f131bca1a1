"""Prints arithmetic tasks as JSONL, with each answer begun up to its "=", so that format plays no part.

Usage: begin_answers.py MODEL TASKS.parquet
"""

import json
import sys

import pyarrow.parquet
from transformers import AutoTokenizer


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
    for row in pyarrow.parquet.read_table(sys.argv[2]).to_pylist():
        chat = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True, tokenize=False)
        question = row["extra_info"]["solution"].partition("=")[0]
        print(json.dumps(row | {"prompt": f"{chat}{question}="}))


main()
