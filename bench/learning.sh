#!/usr/bin/env bash
# Runs the two CPU recipes, one run at a time, and draws their curves.
# Usage: learning.sh TREEPO PYTHON WORK_DIR OUT_DIR. A run that has ended in WORK_DIR is not repeated.
set -euo pipefail
treepo=$1 python=$2 work=$3 out=$4
here=$(dirname "$0")

run() {
  local folder=$work/$1 start=$SECONDS
  [ ! -f "$folder.seconds" ] || return 0
  echo "training $folder" >&2
  rm -rf "$folder" # a resumed run would seem faster than it is
  "$treepo" train "${@:2}" "trainer.default_local_dir=$folder" 2>"$folder.log" || { tail "$folder.log" >&2; exit 1; }
  echo $((SECONDS - start)) >"$folder.seconds"
}

score() { echo "$1, $2: $("$treepo" eval --model "$2" --data "$3" --max-tokens "$4" 2>/dev/null)"; }

mkdir -p "$work"
for seed in 0 1 2; do
  run plain-$seed countdown-nano trainer.seed=$seed
  run tree-$seed countdown-nano trainer.seed=$seed actor_rollout_ref.rollout.infer_mode=tree
done
# The control is soon never right, and the group filter would then sample for ever.
run shuffled-0 countdown-nano trainer.seed=0 reward_model.shuffle_rewards=true algorithm.filter_groups.enable=false
"$python" "$here/curves.py" "$work/other-seeds.svg" "$work"/{plain,tree}-{1,2}
"$python" "$here/curves.py" "$out/countdown-nano.svg" "$work"/{plain,tree,shuffled}-0
for model in "$work"/{plain,tree,shuffled}-?/{warm_start,global_step_400/actor/huggingface}; do
  score greedy "$model" "$work/plain-0/nano_test.parquet" 56
done

"$treepo" data arithmetic --out "$work/data"
run smollm2 arithmetic-smollm2 "data.train_files=$work/data/train.parquet" "data.val_files=$work/data/test.parquet"
"$python" "$here/curves.py" "$out/arithmetic-smollm2.svg" "$work/smollm2"
base=HuggingFaceTB/SmolLM2-135M-Instruct
"$python" "$here/begin_answers.py" $base "$work/data/test.parquet" >"$work/data/begun.jsonl"
for model in $base "$work"/smollm2/global_step_*/actor/huggingface; do
  score "256 tokens" "$model" "$work/data/test.parquet" 256
  score "answer begun" "$model" "$work/data/begun.jsonl" 4
done
