#!/usr/bin/env bash
# Runs the two CPU recipes, one run at a time, and draws their curves.
# Usage: learning.sh TREEPO PYTHON WORK_DIR OUT_DIR. A run that has ended in WORK_DIR is not repeated.
set -euo pipefail
treepo=$1 python=$2 work=$3 out=$4
curves=$(dirname "$0")/curves.py

run() {
  local folder=$work/$1 start=$SECONDS
  [ ! -f "$folder.seconds" ] || return 0
  echo "training $folder" >&2
  rm -rf "$folder" # a resumed run would seem faster than it is
  "$treepo" train "${@:2}" "trainer.default_local_dir=$folder" 2>"$folder.log" || { tail "$folder.log" >&2; exit 1; }
  echo $((SECONDS - start)) >"$folder.seconds"
}

mkdir -p "$work"
for seed in 0 1 2; do
  run plain-$seed countdown-nano trainer.seed=$seed
  run tree-$seed countdown-nano trainer.seed=$seed actor_rollout_ref.rollout.infer_mode=tree
done
run shuffled-0 countdown-nano trainer.seed=0 reward_model.shuffle_rewards=true
"$python" "$curves" "$out/countdown-nano.svg" "$work"/{plain,tree}-{0,1,2} "$work/shuffled-0"

"$treepo" data arithmetic --out "$work/data"
run smollm2 arithmetic-smollm2 "data.train_files=$work/data/train.parquet" "data.val_files=$work/data/test.parquet"
"$python" "$curves" "$out/arithmetic-smollm2.svg" "$work/smollm2"
