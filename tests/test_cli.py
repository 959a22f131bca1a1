"""The command line on a real model. cmd/treepo's Go tests cover the rest on a tiny one."""

import re
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
from transformers import AutoTokenizer

SMALL = ["--max-width", "4", "--max-token-per-step", "6", "--max-depth", "2", "--ignore-eos", "--seed", "1"]


def rollout(treepo, *args):
    done = subprocess.run([treepo, "rollout", *SMALL, *args], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_draws_the_same_tree_by_url_and_by_model(treepo, smol, smol_url):
    drawn = rollout(treepo, "--url", smol_url, "Tell me a story.")
    assert drawn.startswith("prompt Tell me a story.\n├─ #0 (6) ")
    assert len(re.findall("→ length", drawn)) == 4
    assert "4 trajectories hold 48 tokens; 36 were generated, and 12 saved (25%)" in drawn
    assert rollout(treepo, "--model", smol, "--threads", "1", "Tell me a story.") == drawn


def test_parquet_in_and_out(treepo, smol, smol_url, tmp_path):
    chats = [[{"role": "user", "content": text}] for text in ["What is 2 + 2?", "Name a colour."]]
    truths = [{"ground_truth": "4"}, {"ground_truth": "red"}]
    pq.write_table(pa.table({"prompt": chats, "reward_model": truths}), tmp_path / "in.parquet")
    assert (
        rollout(treepo, "--url", smol_url, "--data", tmp_path / "in.parquet", "--out", tmp_path / "out.parquet") == ""
    )

    tokenizer = AutoTokenizer.from_pretrained(smol)
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [row["prompt_index"] for row in rows] == [0] * 4 + [1] * 4
    for row in rows:
        chat = chats[row["prompt_index"]]
        assert row["prompt_token_ids"] == tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_dict=False
        )
        assert row["text"] == tokenizer.decode(row["token_ids"], skip_special_tokens=True)
        assert row["reward_model"] == truths[row["prompt_index"]]
