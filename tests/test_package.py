"""The Python package: its clients, its batches, and the weights that it pushes."""

import asyncio
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import peft
import pytest
import tiny_models
import torch
from conftest import ROOT
from treepo import AsyncClient, Client, Server, TreepoError, to_batch, tree_advantages, weights
from treepo.trl import TreeRollouts

TREE = {"max_width": 4, "max_token_per_step": 4, "max_depth": 3, "seed": 1, "answer_detector": "none"}
# bf16 moves a log-prob of these models by 0.006 on average, and by up to 0.025 here, with the same bits on every CPU.
# A wrong position, mask or weight moves it by about 1.
ROUNDING = 0.05
VECTORS = json.loads((ROOT / "trainer/advantage/testdata/advantage_tree.json").read_text())["cases"]


@pytest.fixture
def server(tiny):
    with Server(tiny[0], threads=1, kv_cache_memory="16MiB", api_key="key") as server:
        yield server


def nodes(client):
    return client.rollout("one two", **TREE)[0]["nodes"]


def nodes_of(folder, **flags):
    with Server(folder, threads=1, kv_cache_memory="16MiB", **flags) as server:
        return nodes(server)


def test_both_clients_give_the_same_trees_for_any_kind_of_prompt(server):
    async def ask():
        async with AsyncClient(server.url + "/v1", "key") as client:
            return await asyncio.gather(client.rollout(ids, **TREE), client.rollout(torch.tensor([ids]), **TREE))

    ids = server.tokenize(prompt="one two")["tokens"]
    assert asyncio.run(ask()) == [server.rollout("one two", **TREE)] * 2


def test_errors_name_their_cause(server, tmp_path):
    with pytest.raises(TreepoError, match="top_p is 2") as caught:
        server.rollout("a", top_p=2)
    assert (caught.value.status, caught.value.param) == (400, "top_p")
    with pytest.raises(TreepoError, match="API key"):
        Client(server.url).info()
    with pytest.raises(TreepoError, match="did not start: .*config.json"):
        Server(tmp_path)
    with pytest.raises(TreepoError, match="TREEPO_BIN"):
        Server(tmp_path, binary="no-such-program")
    server.close()
    with pytest.raises(TreepoError, match="did not answer"):
        Client(server.url).info()


@pytest.mark.parametrize("key", ["clé-ключ-鍵", " spaces inside, and a line break after\n"])
def test_any_api_key_that_a_header_can_carry_works(tiny, key):
    async def ask():
        async with AsyncClient(server.url, key) as client:
            return await client.info()

    with Server(tiny[0], threads=1, kv_cache_memory="16MiB", api_key=key) as server:
        assert server.info() == asyncio.run(ask())
        with pytest.raises(TreepoError, match="API key is missing or wrong"):
            Client(server.url, "autre-clé").info()


@pytest.mark.parametrize("key", ["two\nlines", " \t"])
def test_any_other_api_key_is_refused_without_being_shown(tiny, key):
    for start in (lambda: Client(api_key=key), lambda: Server(tiny[0], api_key=key)):
        with pytest.raises(TreepoError, match="API key is blank or has a control character") as caught:
            start()
        assert "lines" not in str(caught.value)


def test_a_server_ends_with_the_process_that_started_it(tiny):
    script = "import os, sys, treepo; s = treepo.Server(sys.argv[1]); print('up', flush=True); os._exit(0)"
    # The server shares that stdout, so this returns only when it has ended too.
    result = subprocess.run([sys.executable, "-c", script, tiny[0]], stdout=subprocess.PIPE, timeout=600)
    assert result.stdout == b"up\n"


def test_transformers_reads_a_batch_as_it_is(server, tiny):
    forced = {"force_answer_remaining_token": 4, "answer_start_tag": "so", "answer_detector": "boxed"}
    trees = server.rollout(["a", "a longer prompt"], **TREE | forced, logit_bias={"0": 3})
    batch = to_batch(trees, pad_token_id=7, response_length=20)
    assert batch["input_ids"].shape == (8, 15 + 20)
    assert batch["prompts"][0].tolist() == [7] * 14 + trees[0]["prompt_token_ids"]
    real, sampled = batch["attention_mask"][:, 15:].bool(), batch["response_mask"].bool()
    assert (real & ~sampled).any() and not (sampled & ~real).any() and len(set(real.sum(1).tolist())) > 1
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask", "position_ids")}
    logits = tiny_models.load(tiny[0])(**inputs).logits[:, 14:-1, : tiny_models.TOKENS]
    theirs = logits.log_softmax(-1).gather(2, batch["responses"][..., None])[..., 0]
    assert (theirs - batch["rollout_log_probs"])[sampled].abs().max() < ROUNDING
    with pytest.raises(ValueError, match="over prompt_length=3"):
        to_batch(trees, 0, prompt_length=3)
    with pytest.raises(ValueError, match="has paused"):
        to_batch([trees[0] | {"partial": {}, "trajectories": None}], 0)


@pytest.mark.parametrize("case", VECTORS, ids=lambda case: case["name"])
def test_tree_advantages(case):
    def padded(lists):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(x, dtype=torch.float32) for x in lists], batch_first=True)

    options = dict(case["input"])
    rows = options.pop("trajectories")
    rewards, paths = torch.tensor([r["reward"] for r in rows]), [[r["tree"], *r["node_ids"]] for r in rows]
    got = tree_advantages(rewards, padded(r["response_mask"] for r in rows), paths, **options)
    torch.testing.assert_close(got, padded(case["want"]["advantages"]), atol=1e-5, rtol=1e-5)


def test_a_batch_has_the_servers_rewards_and_advantages(server):
    digits = {"allowed_token_ids": server.tokenize(prompt="12 ")["tokens"], "reward": "arithmetic", "ground_truth": "1"}
    trees = server.rollout(
        ["a", "b"], **TREE | digits | {"max_width": 16}, adv_estimator="tree_reinforce_plus_plus_baseline"
    )
    batch = to_batch(trees, 0)
    assert batch["advantages"].abs().max() > 0
    own = tree_advantages(batch["rm_scores"].sum(1), batch["response_mask"], batch["paths"])
    torch.testing.assert_close(own, batch["advantages"])


def test_pushed_weights_give_the_bits_of_a_fresh_server(server, tiny, monkeypatch):
    monkeypatch.setattr(weights, "PART_BYTES", 100_000)
    before, model = nodes(server), tiny_models.load(tiny[1])
    with pytest.raises(TreepoError, match="model.norm.weight"):
        server.push_weights({name: p for name, p in model.state_dict().items() if name != "model.norm.weight"})
    assert nodes(server) == before
    assert server.push_weights(model) == 1
    assert nodes(server) == nodes_of(tiny[1]) != before

    async def push_back():
        async with AsyncClient(server.url, "key") as client:
            await client.sleep(level=2)
            await client.wake_up("weights")
            wrapped = {f"module._orig_mod.{name}": p for name, p in tiny_models.load(tiny[0]).state_dict().items()}
            await client.push_weights(wrapped, weight_version=40)
            await client.wake_up("kv_cache")
            return await client.rollout("one two", **TREE)

    [tree] = asyncio.run(push_back())
    assert (tree["nodes"], tree["weight_version"]) == (before, 40)


def test_a_peft_model_sends_its_adapter(server, tiny, tmp_path):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    model, before = peft.get_peft_model(tiny_models.load(tiny[0]), config), nodes(server)
    model.save_pretrained(tmp_path)
    server.push_weights(model)
    assert nodes(server) == nodes_of(tiny[0], lora_adapter=tmp_path) != before
    [choice] = server.complete(ids := list(range(1, 30)), echo=True, logprobs=0, max_tokens=0)["choices"]
    theirs = tiny_models.chosen(tiny_models.log_softmax(model, ids), ids[1:])
    assert (theirs - torch.tensor(choice["logprobs"]["token_logprobs"][1:])).abs().max() < ROUNDING
    with pytest.raises(ValueError, match="merge_and_unload"):
        server.push_weights(peft.get_peft_model(tiny_models.load(tiny[0]), peft.LoraConfig(use_dora=True)))


def test_trl_may_not_drop_the_trajectories_that_end_on_an_answer(server):
    trainer = SimpleNamespace(args=SimpleNamespace(mask_truncated_completions=True))
    with pytest.raises(ValueError, match='answer_detector="none"'):
        TreeRollouts(server)(["a"], trainer)


def test_a_run_logs_to_wandb_offline(treepo, tmp_path):
    settings = [
        "nano.warmup_steps=1",
        "algorithm.filter_groups.enable=false",
        "data={train_batch_size:1,max_response_length:4}",
        "trainer={total_training_steps:2,val_before_train:false,test_freq:-1,logger:[wandb],default_local_dir:run}",
        f"trainer.python={sys.executable}",
    ]
    subprocess.run([treepo, "train", *settings], cwd=tmp_path, env=os.environ | {"WANDB_MODE": "offline"}, check=True)
    [log] = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    last = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    for text in ("countdown-nano", "actor/entropy", repr(last["actor/entropy"])):
        assert text.encode() in log.read_bytes()
