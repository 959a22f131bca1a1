"""Times a second epoch with drafts and without, and checks that the tokens are the same.

Usage: drafts.py TREEPO MODEL PROMPTS.parquet.
"""

import json
import re
import subprocess
import sys
import time
import urllib.request
from typing import Any

import pyarrow.parquet

PROMPTS, TOKENS, FIRST_EPOCH = 3, 96, 8


def start(treepo: str, model: str, drafts: int) -> tuple[subprocess.Popen[str], str]:
    command = [treepo, "serve", "--model", model, "--port", "0", "--speculative-tokens", str(drafts)]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    for line in process.stderr or []:
        if address := re.search(r" at (http://\S+)", line):
            return process, address[1]
    raise SystemExit("the server did not start")


def ask(url: str, **fields: Any) -> tuple[float, list[str]]:
    body = json.dumps({"max_tokens": TOKENS, "logprobs_mode": "tempered", **fields}).encode()
    request = urllib.request.Request(url + "/v1/chat/completions", body, {"Content-Type": "application/json"})
    began = time.perf_counter()
    with urllib.request.urlopen(request) as response:
        texts = [choice["message"]["content"] for choice in json.load(response)["choices"]]
    return time.perf_counter() - began, texts


def main() -> None:
    treepo, model, path = sys.argv[1:]
    chats = pyarrow.parquet.read_table(path)["prompt"].to_pylist()[: 2 * PROMPTS]
    servers = [start(treepo, model, drafts) for drafts in (0, 4)]
    try:
        print("| temperature | sequences | speed with drafts |\n|---|---|---|")
        for temperature, own in [(1.0, chats[:PROMPTS]), (0.6, chats[PROMPTS:])]:
            for chat in own:
                for _, url in servers:
                    ask(url, messages=chat, temperature=temperature, n=FIRST_EPOCH, seed=0)
            for n in (1, 4):
                totals = [0.0, 0.0]
                for chat in own:
                    both = [ask(url, messages=chat, temperature=temperature, n=n, seed=n) for _, url in servers]
                    assert both[0][1] == both[1][1]
                    totals = [total + seconds for total, (seconds, _) in zip(totals, both, strict=True)]
                print(f"| {temperature} | {n} | {totals[0] / totals[1]:.2f} |", flush=True)
    finally:
        for process, _ in servers:
            process.kill()


main()
