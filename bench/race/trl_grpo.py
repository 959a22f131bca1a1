"""TRL's GRPOTrainer as a contender. It takes a recipe of the race, and writes the metrics that the race reads."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import pyarrow.parquet
import torch
import transformers
import trl
import yaml

from . import scores


def read(file: str) -> list[dict[str, Any]]:
    rows = pyarrow.parquet.read_table(file).to_pylist()
    return [{"prompt": row["prompt"], "truth": row["reward_model"]["ground_truth"]} for row in rows]


class Reporter(transformers.TrainerCallback):  # type: ignore[misc]
    """Has "treepo eval" validate the adapter, so that all contenders are scored by one sampler."""

    def __init__(self, recipe: Path, test_freq: int) -> None:
        self.recipe, self.test_freq, self.began = recipe, test_freq, 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.began = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        row = {"step": state.global_step, "timing_s/step": time.monotonic() - self.began}
        if state.global_step % self.test_freq == 0:
            row |= self.validate(model)
        with self.recipe.with_name("metrics.jsonl").open("a") as file:
            print(json.dumps(row), file=file)

    def validate(self, model: Any) -> dict[str, float]:
        began, adapter = time.monotonic(), self.recipe.with_name("adapter")
        model.save_pretrained(adapter)
        command = [os.environ["TREEPO_BIN"], "eval", f"--set={self.recipe}", f"--lora-adapter={adapter}"]
        metrics: dict[str, float] = json.loads(subprocess.check_output(command))["metrics"]
        return metrics | {"timing_s/testing": time.monotonic() - began}


def main() -> None:
    recipe = Path(sys.argv[1])
    keys = yaml.safe_load(recipe.read_text())
    torch.set_num_threads(keys["trainer.threads"])
    model, group = keys["actor_rollout_ref.model.path"], keys["actor_rollout_ref.rollout.n"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, padding_side="left")
    reporter, score = Reporter(recipe, keys["trainer.test_freq"]), getattr(scores, keys["custom_reward_function.name"])
    by_std = keys.get("algorithm.norm_adv_by_std_in_grpo", True)

    def reward(completions: list[list[dict[str, str]]], truth: list[str], **_: Any) -> list[float]:
        return [score(chat[-1]["content"], t)["score"] for chat, t in zip(completions, truth, strict=True)]

    config = trl.GRPOConfig(
        output_dir=keys["trainer.default_local_dir"],
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"},
        gradient_checkpointing=False,
        per_device_train_batch_size=group,
        gradient_accumulation_steps=keys["data.train_batch_size"],
        num_generations=group,
        max_completion_length=keys["data.max_response_length"],
        learning_rate=keys["actor_rollout_ref.actor.optim.lr"],
        lr_scheduler_type="constant",
        loss_type="dapo" if by_std else "dr_grpo",
        scale_rewards="group" if by_std else "none",
        max_steps=keys["trainer.total_training_steps"],
        seed=keys["trainer.seed"],
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    transformers.set_seed(keys["trainer.seed"])  # for the adapter, which is drawn before the trainer seeds
    adapter = peft.LoraConfig(
        r=keys["actor_rollout_ref.model.lora_rank"], lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    data = datasets.Dataset.from_list(read(keys["data.train_files"]))
    trl.GRPOTrainer(
        model, reward, config, data, processing_class=tokenizer, callbacks=[reporter], peft_config=adapter
    ).train()


if __name__ == "__main__":
    main()
