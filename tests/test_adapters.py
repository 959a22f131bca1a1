"""PEFT's adapters, served and merged."""

import json
import subprocess

import peft
import pytest
import tiny_models
import torch
from tiny_models import load


def save_adapter(base, folder, **options):
    torch.manual_seed(0)
    model = peft.get_peft_model(load(base), peft.LoraConfig(r=4, lora_alpha=6, **options))
    for name, p in model.named_parameters():
        if "lora_" in name:
            p.data = (0.1 * torch.randn_like(p)).bfloat16().float()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    "kind, options",
    [
        ("llama3-rope", {"target_modules": "all-linear"}),
        ("qwen2", {"target_modules": ["k_proj", "up_proj"], "use_rslora": True, "init_lora_weights": "gaussian"}),
    ],
)
def test_a_merged_model_is_pefts(treepo, tmp_path, kind, options):
    base = tiny_models.write(kind, tmp_path / "base")
    want = save_adapter(base, tmp_path / "adapter", **options).merge_and_unload().state_dict()
    for dtype, tolerance in [("float32", 1e-6), ("bfloat16", 2**-7)]:  # either of the two neighbours in bf16
        flags = ["--lora-adapter", tmp_path / "adapter", "--out", tmp_path / dtype, "--dtype", dtype]
        subprocess.run([treepo, "merge", *flags], check=True)
        torch.testing.assert_close(load(tmp_path / dtype).state_dict(), want, rtol=tolerance, atol=1e-6)
        assert (tmp_path / dtype / "tokenizer.json").read_bytes() == (base / "tokenizer.json").read_bytes()


@pytest.mark.parametrize("start", ["pissa", "olora"])
def test_a_start_that_changes_the_base_is_refused(treepo, tiny, tmp_path, start):
    save_adapter(tiny[0], tmp_path, target_modules=["q_proj"], init_lora_weights=start)
    assert json.loads((tmp_path / "adapter_config.json").read_text())["init_lora_weights"] == start
    for command in [["rollout", "hi"], ["merge", "--out", tmp_path / "merged"]]:
        flags = ["--model", tiny[0], "--lora-adapter", tmp_path]
        result = subprocess.run([treepo, *command, *flags], capture_output=True, text=True)
        assert result.returncode == 2 and "init_lora_weights" in result.stderr
