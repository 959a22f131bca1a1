#!/usr/bin/env bash
# Serves the default model, grows a tree over HTTP, and takes a few training steps.
# Usage: demo.sh TREEPO. It leaves nothing behind but the download.
set -euo pipefail
treepo=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
work=$(mktemp -d)
server=
trap 'stop; rm -rf "$work"' EXIT
cd "$work"

say() { printf '\n== %s\n' "$*"; }

# serve sets url, or fails if the server ends first.
serve() {
  : >serve.log
  "$treepo" serve --port 0 "$@" 2> >(tee serve.log >&2) &
  server=$!
  until url=$(sed -n 's/^serving .* at //p' serve.log) && [ -n "$url" ]; do
    kill -0 "$server" 2>/dev/null || return 1
    sleep 0.2
  done
}

stop() {
  if [ -n "$server" ] && kill "$server" 2>/dev/null; then wait "$server" || true; fi
  server=
}

rollout=actor_rollout_ref.rollout
say "Serving the default model"
if serve; then
  say "Growing a tree of eight answers"
  "$treepo" rollout --url "$url" --seed 1 --max-token-per-step 16 --max-depth 3 "Why is the sky blue?"
  stop

  say "Training that model on trees, for three steps"
  "$treepo" data arithmetic --out data/arithmetic --train 100 --test 16
  "$treepo" train arithmetic-smollm2 data.train_batch_size=8 actor_rollout_ref.actor.ppo_mini_batch_size=8 \
    $rollout.infer_mode=tree $rollout.tree_max_token_per_step=8 $rollout.tree_max_depth=4 \
    trainer.total_training_steps=3 trainer.log_val_generations=1
else
  say "The default model is out of reach, so the demo makes the nano model and trains it on trees"
  "$treepo" train countdown-nano $rollout.infer_mode=tree trainer.total_training_steps=25 trainer.default_local_dir=run

  say "Serving it, and growing a tree of eight answers"
  serve --model run/global_step_25/actor/huggingface
  "$treepo" rollout --url "$url" --seed 1 --max-token-per-step 8 --max-depth 7 \
    --answer-detector answer_tags --raw "7 3 2:20<think>"
fi
