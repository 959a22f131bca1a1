"""A small update to a bf16 model survives every way into the server. Other weights get the nearest bf16."""

import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

import peft
import pytest
import torch
from safetensors.torch import load_file
from tiny_models import chosen, load, log_softmax
from treepo import Server

IDS = random.Random(1).choices(range(8), k=300)  # few kinds, so that one small step makes them all likelier
REWARD = "def compute_score(solution_str, **_):\n    return len(solution_str.encode()) % 3\n"


def served(server):
    [choice] = server.complete(IDS, echo=True, logprobs=0, max_tokens=0)["choices"]
    return torch.tensor(choice["logprobs"]["token_logprobs"][1:])


def served_from(folder, threads=1, **flags):
    with Server(folder, threads=threads, kv_cache_memory="16MiB", **flags) as server:
        return served(server)


def likelihood(model):
    return chosen(log_softmax(model, IDS), IDS[1:]).mean()


def save(model, base, folder):
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_bytes((base / "tokenizer.json").read_bytes())
    return folder


@dataclass
class Tuned:
    adapter: Path
    model: torch.nn.Module  # merged by PEFT, in float32
    start: torch.Tensor  # the mean log-prob of IDS under the base, by PyTorch
    before: torch.Tensor  # the served log-probs of the base

    def kept(self, logprobs, model=None):
        """Returns the served shift in the mean log-prob, as a share of the shift that PyTorch finds in float32.

        It sums the draws for 200,000 weights and the rounding of 300 tokens, so chance moves it by about 0.02.
        """
        shift = (likelihood(model or self.model) - self.start).item()
        share = (logprobs - self.before).mean().item() / shift
        print(f"{share:.2f} of a shift of {shift:.4f} is kept")
        return share


@pytest.fixture(scope="module")
def tuned(tiny, tmp_path_factory):
    """An adapter after one step of Adam, which moves a typical weight by a twentieth of the gap between bf16 values."""
    torch.manual_seed(0)
    model = peft.get_peft_model(load(tiny[0]), peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    start = likelihood(model)
    (-start).backward()
    torch.optim.Adam(model.parameters(), lr=5e-5).step()
    model.save_pretrained(adapter := tmp_path_factory.mktemp("adapter"))
    return Tuned(adapter, model.merge_and_unload(), start.detach(), served_from(tiny[0]))


def test_a_merge_keeps_a_small_update_in_either_type(treepo, tuned, tmp_path):
    for dtype in ["bfloat16", "float32"]:
        command = [treepo, "merge", "--lora-adapter", tuned.adapter, "--out", tmp_path / dtype, "--dtype", dtype]
        subprocess.run(command, check=True)
    assert {t.dtype for t in load_file(tmp_path / "bfloat16/model.safetensors").values()} == {torch.bfloat16}
    logprobs = served_from(tmp_path / "bfloat16")
    assert tuned.kept(logprobs) == pytest.approx(1, abs=0.15)
    assert served_from(tmp_path / "float32").equal(logprobs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_push_keeps_it_with_the_bits_of_a_file_in_any_order_and_on_any_ranks(tiny, tuned, tmp_path, dtype):
    model = load(save(tuned.model, tiny[0], tmp_path / "float32"), dtype)
    want = served_from(save(model, tiny[0], tmp_path / "model"), threads=3)
    assert tuned.kept(want, load(tmp_path / "model")) == pytest.approx(1, abs=0.15)
    with Server(tiny[0], kv_cache_memory="16MiB", tensor_parallel_size=2) as server:
        server.push_weights(reversed(model.state_dict().items()))
        assert served(server).equal(want)


def test_rounding_to_the_nearest_loses_it(tiny, tuned):
    with Server(tiny[0], threads=1, kv_cache_memory="16MiB") as server:
        server.push_weights(tuned.model, dither=False)
        assert tuned.kept(served(server)) < 0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_weights_that_never_were_bf16_get_the_nearest(tiny, tmp_path, dtype):
    torch.manual_seed(0)
    model = load(tiny[0])
    for p in model.parameters():
        p.data += 0.02 * torch.randn_like(p)
    exact = save(model.to(dtype), tiny[0], tmp_path / "exact")
    assert served_from(exact).equal(served_from(save(model.bfloat16(), tiny[0], tmp_path / "nearest")))


def test_training_starts_from_the_served_weights_and_resumes_with_the_samplers(treepo, tiny, tuned, tmp_path):
    start = save(tuned.model, tiny[0], tmp_path / "start")
    (tmp_path / "rows.jsonl").write_text('{"prompt": "a", "data_source": "any", "ground_truth": "1"}\n' * 2)
    (tmp_path / "reward.py").write_text(REWARD)

    def train(run, steps, rate):
        settings = f"""actor_rollout_ref.model.path={start} custom_reward_function.path=reward.py
            data={{train_files:rows.jsonl,train_batch_size:2,max_response_length:8,max_prompt_length:32}}
            actor_rollout_ref.rollout.n=4 actor_rollout_ref.actor={{ppo_mini_batch_size:2,optim:{{lr:{rate}}}}}
            trainer={{threads:1,save_freq:1,total_training_steps:{steps},default_local_dir:{run}}}"""
        subprocess.run([treepo, "train", *settings.split()], cwd=tmp_path, check=True)
        return tmp_path / run / f"global_step_{steps}/actor"

    assert served_from(train("still", 1, 0) / "huggingface").equal(served_from(start))
    train("resumed", 1, 1e-5)
    resumed, whole = (train(run, 2, 1e-5) / "master.safetensors" for run in ["resumed", "whole"])
    assert resumed.read_bytes() == whole.read_bytes()
