#!/usr/bin/env bash
# Trains, on one thread, by one of the schemes that learning.md and performance.md in docs/internals compare.
# bench/trees.py then reads the runs.
# Usage: trees.sh TREEPO WORK_DIR SCHEME SEED. A run that has ended in WORK_DIR is not repeated.
set -euo pipefail
treepo=$1 work=$2 scheme=$3 seed=$4
growth=actor_rollout_ref.rollout.tree_growth steps=trainer.total_training_steps
start=$work/seed-$seed folder=$work/$scheme-$seed

case $scheme in
grpo) keys=(countdown-nano "$steps=150") ;;
async) keys=(countdown-nano "$steps=150" trainer.v1.trainer_mode=colocate_async trainer.v1.sampler.round_tokens=8
  algorithm.rollout_correction.rollout_is=token) ;;
calculator-chains) keys=(calculator-nano) ;;
calculator-split) keys=(calculator-nano "$growth=split") ;;
calculator-tree_grpo | calculator-arpo) keys=(calculator-nano "$growth=${scheme#*-}" algorithm.adv_estimator=node) ;;
steps-grpo) keys=(arithmetic-smollm2-steps) ;;
steps-adaptive) keys=(arithmetic-smollm2-steps "$growth=adaptive" algorithm.adv_estimator=node algorithm.node_prior=0) ;;
*) echo "there is no scheme $scheme; see $0" >&2 && exit 2 ;;
esac

[ ! -f "$folder.done" ] || exit 0
mkdir -p "$work"
export GOMAXPROCS=1
common=("trainer.seed=$seed" trainer.threads=1)

# warm_start RECIPE makes the one that a seed's runs share.
warm_start() {
  [ -d "$start/warm_start" ] || "$treepo" train "$1" "${common[@]}" "trainer.default_local_dir=$start" trainer.val_only=true
  keys+=("actor_rollout_ref.model.path=$start/warm_start")
}

case $scheme in
steps-*) ;; # it reads data/steps, as its recipe says
calculator-*) start=$work/calculator-seed-$seed && warm_start calculator-nano ;;
*) keys=(trainer.test_freq=25 "${keys[@]}") && warm_start countdown-nano ;;
esac
rm -rf "$folder"
"$treepo" train "${keys[@]}" "${common[@]}" "trainer.default_local_dir=$folder" trainer.save_checkpoints=false \
  actor_rollout_ref.actor.optim.lr_scheduler_type=constant 2>"$folder.log"
touch "$folder.done"
