#!/usr/bin/env bash
# Prints the response tokens that a run trains on in a second, with and without partial rollouts.
# Its batch is so small that the sampler's steps are bound by memory, as a GPU's are.
# Usage: async.sh TREEPO PYTHON WORK_DIR PROMPTS.parquet.
set -euo pipefail
treepo=$1 python=$2 work=$3 prompts=$4

run() {
  local folder=$work/$1
  rm -rf "$folder"
  "$treepo" train math-smollm2 "data.train_files=$prompts" "data.val_files=$prompts" data.max_response_length=512 \
    data.train_batch_size=2 actor_rollout_ref.actor.ppo_mini_batch_size=2 actor_rollout_ref.rollout.n=2 \
    actor_rollout_ref.model.enable_gradient_checkpointing=false trainer.total_training_steps=16 trainer.test_freq=-1 \
    trainer.save_checkpoints=false "trainer.default_local_dir=$folder" "${@:2}" 2>"$folder.log"
  "$python" - "$folder" <<'END'
import json, pathlib, sys
folder = pathlib.Path(sys.argv[1])
steps = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
tokens = sum(4 * step["response_length/mean"] for step in steps)
seconds, sampling = (sum(step[key] for step in steps) for key in ("timing_s/step", "timing_s/gen"))
print(f"| {folder.name} | {tokens / seconds:.1f} | {tokens / sampling:.1f} |")
END
}

mkdir -p "$work"
printf '| run | tokens a second | in the sampler alone |\n|---|---|---|\n'
run sync
run async trainer.v1.trainer_mode=colocate_async algorithm.rollout_correction.rollout_is=token
run bypass trainer.v1.trainer_mode=colocate_async algorithm.rollout_correction.bypass_mode=true
