"""TRL's GRPOTrainer as a contender. It takes a recipe of the race, and writes the metrics that the race reads."""

import json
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

VALIDATION_BATCH = 64


def read(file: str) -> list[dict[str, Any]]:
    rows = pyarrow.parquet.read_table(file).to_pylist()
    return [{"prompt": row["prompt"], "truth": row["reward_model"]["ground_truth"]} for row in rows]


class Reporter(transformers.TrainerCallback):  # type: ignore[misc]
    """Validates as treepo does: on one sample of each held-out prompt, at temperature 1."""

    def __init__(self, keys: dict[str, Any], tokenizer: Any) -> None:
        self.keys, self.tokenizer, self.rows = keys, tokenizer, read(keys["data.val_files"])
        self.began = 0.0
        self.score = getattr(scores, keys["custom_reward_function.name"])

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.began = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        row = {"step": state.global_step, "timing_s/step": time.monotonic() - self.began}
        if state.global_step % self.keys["trainer.test_freq"] == 0:
            row |= self.validate(model)
        with (Path(self.keys["trainer.default_local_dir"]) / "metrics.jsonl").open("a") as file:
            print(json.dumps(row), file=file)

    def validate(self, model: Any) -> dict[str, float]:
        began, results = time.monotonic(), []
        sampling = {"do_sample": True, "top_k": 0, "max_new_tokens": self.keys["data.max_response_length"]}
        for at in range(0, len(self.rows), VALIDATION_BATCH):
            rows = self.rows[at : at + VALIDATION_BATCH]
            prompts = self.tokenizer.apply_chat_template(
                [row["prompt"] for row in rows], add_generation_prompt=True, padding=True, return_tensors="pt"
            )
            ids = model.generate(**prompts, **sampling, use_cache=True)[:, prompts["input_ids"].shape[1] :]
            texts = self.tokenizer.batch_decode(ids, skip_special_tokens=True)
            results += [self.score(text, row["truth"]) for text, row in zip(texts, rows, strict=True)]
        means = {f"val/{name}/mean@1": sum(r[name] for r in results) / len(results) for name in ("acc", "lenient")}
        return means | {"timing_s/testing": time.monotonic() - began}


def main() -> None:
    keys = yaml.safe_load(Path(sys.argv[1]).read_text())
    torch.set_num_threads(keys["trainer.threads"])
    model, group = keys["actor_rollout_ref.model.path"], keys["actor_rollout_ref.rollout.n"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, padding_side="left")
    reporter, by_std = Reporter(keys, tokenizer), keys.get("algorithm.norm_adv_by_std_in_grpo", True)

    def reward(completions: list[list[dict[str, str]]], truth: list[str], **_: Any) -> list[float]:
        return [reporter.score(chat[-1]["content"], t)["score"] for chat, t in zip(completions, truth, strict=True)]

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
