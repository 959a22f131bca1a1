"""What `treepo train` and `treepo data` write, as transformers, pyarrow and pandas read it."""

import json
import subprocess
import urllib.request

import pandas
import pyarrow.parquet
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@pytest.fixture(scope="module")
def run(treepo, tmp_path_factory):
    """A short run of the default recipe, with trees, from an empty folder."""
    cwd = tmp_path_factory.mktemp("train")
    settings = [
        "nano.warmup_steps=150",
        "algorithm.filter_groups.enable=false",
        "data.train_batch_size=8",
        "data.val_max_samples=-1",
        "actor_rollout_ref.rollout.infer_mode=tree",
        "actor_rollout_ref.rollout.val_kwargs={n:2,do_sample:true,temperature:1}",
        "trainer={total_training_steps:3,val_before_train:false,threads:1,seed:4}",
    ]
    subprocess.run([treepo, "train", *settings], cwd=cwd, check=True)
    return cwd / "checkpoints/treepo/countdown-nano"


def metrics(run):
    return pandas.read_json(run / "metrics.jsonl", lines=True, precise_float=True)


def test_nano_trees_are_deep_and_on_policy(run):
    rows = metrics(run)
    assert list(rows["step"]) == [1, 2, 3]
    assert (rows["training/rollout_probs_diff_max"] == 0).all()
    assert (rows["tree/depth/mean"] >= 3).all()
    assert (rows["tree/saved_ratio"] >= 0.2).all()


@pytest.mark.parametrize("folder", ["warm_start", "global_step_3/actor/huggingface"])
def test_transformers_agrees_on_logprobs(run, serve, folder):
    path = run / folder
    model, problems = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, output_loading_info=True)
    assert not any(problems.values())
    prompt = pandas.read_parquet(run / "nano_test.parquet")["prompt"][0][0]["content"]
    request = {"prompt": prompt, "max_tokens": 48, "n": 8, "seed": 0, "force_answer_remaining_token": 0}
    with serve(path, "--threads", "1") as url:
        post = urllib.request.Request(
            f"{url}/v1/tree_rollout", json.dumps(request).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(post) as response:
            tree = json.load(response)["trees"][0]

    tokenizer = AutoTokenizer.from_pretrained(path)
    ids = tokenizer(prompt).input_ids
    assert ids == tree["prompt_token_ids"]
    gaps = []
    for trajectory in tree["trajectories"]:
        tokens = trajectory["token_ids"]
        assert tokenizer.decode(tokens, skip_special_tokens=True) == trajectory["text"]
        with torch.no_grad():
            logits = model(torch.tensor([ids + tokens])).logits[0, len(ids) - 1 : -1]
        theirs = logits.log_softmax(-1)[range(len(tokens)), tokens]
        gaps.append((theirs - torch.tensor(trajectory["logprobs"])).abs())
    # treepo rounds activations to bf16, and this model does not.
    assert torch.cat(gaps).mean() < 0.005
    assert torch.cat(gaps).max() < 0.1


def test_eval_repeats_the_last_validation(treepo, run):
    model, data = run / "global_step_3/actor/huggingface", run / "nano_test.parquet"
    flags = ["--n", "2", "--seed", "4", "--max-tokens", "56", "--threads", "1"]
    result = json.loads(subprocess.check_output([treepo, "eval", "--model", model, "--data", data, *flags]))
    last = metrics(run).iloc[-1]
    assert result["reward"] == last["val-aux/countdown-nano/reward/mean@2"] > 0
    assert result["format"] == last["val-aux/countdown-nano/format/mean@2"]
    assert result["accuracy"] == last["val-core/countdown-nano/acc/mean@2"]
    assert result["pass_at_k"]["2"] == last["val-core/countdown-nano/acc/best@2/mean"]
    assert result["majority_vote"] == last["val-core/countdown-nano/acc/maj@2/mean"]


def test_countdown_files_have_verls_layout(treepo, tmp_path):
    subprocess.run([treepo, "data", "countdown", "--out", tmp_path, "--train", "300", "--test", "50"], check=True)
    sets = []
    for split, count in [("train", 300), ("test", 50)]:
        rows = pyarrow.parquet.read_table(tmp_path / f"{split}.parquet").to_pylist()
        assert len(rows) == len(pandas.read_parquet(tmp_path / f"{split}.parquet")) == count
        assert list(rows[0]) == ["data_source", "prompt", "ability", "reward_model", "extra_info"]
        for index, row in enumerate(rows):
            truth, info, (message,) = row["reward_model"]["ground_truth"], row["extra_info"], row["prompt"]
            assert (info["split"], info["index"]) == (split, index)
            assert eval(info["solution"]) == truth["target"]
            assert (
                f"numbers {truth['numbers']}, create an equation that equals {truth['target']}." in message["content"]
            )
        sets.append({tuple(sorted(row["reward_model"]["ground_truth"]["numbers"])) for row in rows})
    assert not sets[0] & sets[1]
