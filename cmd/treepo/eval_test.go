package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"treepo/internal/testing/testmodel"
)

// byLength scores a response by its bytes, so that different samples get different scores.
const byLength = "def compute_score(solution_str, **_):\n    return 2 + sum(solution_str.encode())\n"

func TestEvalFollowsTheRecipe(t *testing.T) {
	model, dir := testmodel.Write(t, testmodel.Spec{}), t.TempDir()
	rows := file(t, "rows.jsonl", `{"question": "Why?", "ground_truth": "x", "level": 3}`)
	recipe := file(t, "recipe.yaml", `
data: {val_files: `+rows+`, prompt_key: question, max_response_length: 5, apply_chat_template: true}
actor_rollout_ref:
  model: {path: `+model+`}
  actor: {ppo_epochs: 2}
  rollout: {val_kwargs: {n: 3, do_sample: true, temperature: 1}, ignore_eos: true}
custom_reward_function: {path: `+file(t, "f.py", byLength)+`}
trainer: {threads: 1, validation_data_dir: `+dir+`}
`)
	eval := []string{"eval", "--kv-cache-memory", "8MiB", "--set", recipe}
	out, log := run(t, 0, eval...)
	contains(t, out, `"n":3`, `"accuracy":null`, `"response_length":5`)
	contains(t, log, "scoring "+model, "mean reward")
	same(t, "whether the log has training keys", strings.Contains(log, "does not use"), false)
	same(t, "whether the log has a carriage return", strings.Contains(log, "\r"), false)
	written := filepath.Join(dir, "eval.jsonl")
	responses := contents(t, written)
	same(t, "the levels", column(responses, "extra_info.level"), "[3,3,3]")
	contains(t, column(responses, "input"), "user", "Why?")
	scored, _ := run(t, 0, "reward", "score", written, recipe)
	same(t, "the scores of the written rows", column(scored, "score"), column(responses, "score"))

	own := filepath.Join(dir, "own.jsonl")
	out, log = run(t, 0, append(eval, "--n", "2", "--out", own, "--set", "algorithm.gamma=0.5")...)
	contains(t, out, `"n":2`)
	contains(t, log, "does not use these keys", "val_kwargs.n", "algorithm.gamma")
	_, refusal := run(t, 2, append(eval, "data.prompt_key=question")...)
	contains(t, refusal, "put --set before")
	same(t, "rows under a flag", strings.Count(contents(t, own), "\n"), 2)
}

func TestEvalComparesModelsPromptByPrompt(t *testing.T) {
	a, b := testmodel.Write(t, testmodel.Spec{}), testmodel.Write(t, testmodel.Spec{Seed: 7})
	written := filepath.Join(t.TempDir(), "both.jsonl")
	flags := []string{
		"--data", file(t, "rows.txt", "a\nb\nc\nd\ne\n"), "--max-tokens", "4", "--n", "2",
		"--set", "custom_reward_function.path=" + file(t, "f.py", byLength),
	}
	both := append(on(a, "eval", flags...), "--out", written, "--model")
	out, log := run(t, 0, append(both, b)...)
	lines := gjson.Parse("[" + strings.ReplaceAll(strings.TrimSpace(out), "\n", ",") + "]").Array()
	same(t, "the models", column(out, "model"), fmt.Sprintf("[%q,%q,%[2]q]", a, b))
	for i, model := range []string{a, b} {
		alone, _ := run(t, 0, on(model, "eval", flags...)...)
		same(t, "a model's line", strings.Replace(lines[i].Raw, fmt.Sprintf(`"model":%q,`, model), "", 1)+"\n", alone)
		same(t, "its responses", strings.Count(contents(t, written), fmt.Sprintf(`"model":%q`, model)), 10)
	}
	gain, d := lines[1].Get("reward").Float()-lines[0].Get("reward").Float(), lines[2]
	if gain == 0 || math.Abs(d.Get("difference").Float()-gain) > 1e-9 || d.Get("baseline").Str != a ||
		d.Get("interval.0").Float() >= gain || d.Get("interval.1").Float() <= gain {
		t.Errorf("the rewards differ by %v, and the comparison is %s", gain, d.Raw)
	}
	contains(t, log, b+" minus "+a+": reward ", "95% interval", "of 5 prompts")

	out, log = run(t, 2, append(both, t.TempDir())...)
	contains(t, log, "no config.json")
	same(t, "what was sampled before the refusal", out, "")
	_, log = run(t, 2, append(both, b, "--lora-adapter", b)...)
	contains(t, log, "a --model of its own")
}

func TestEvalKeepsEveryModelWithinTheCPULimit(t *testing.T) {
	t.Setenv("GOMAXPROCS", "1")
	a, b := testmodel.Write(t, testmodel.Spec{}), testmodel.Write(t, testmodel.Spec{Seed: 7})
	_, log := run(t, 0, append(on(a, "eval", "--threads", "0", "--device", "cpu", "--max-tokens", "1",
		"--data", file(t, "rows.txt", "a\nb\n"), "--set", "custom_reward_function.path="+file(t, "f.py", byLength)),
		"--model", b)...)
	same(t, "the engines with one thread", strings.Count(log, "threads: 1)"), 2)
}

func TestEvalAndRolloutReadATextAlike(t *testing.T) {
	model, dir := testmodel.Write(t, testmodel.Spec{}), t.TempDir()
	rows := file(t, "rows.jsonl", `{"prompt": "Why?", "ground_truth": "x", "id": "a7"}`)
	function := "custom_reward_function.path=" + file(t, "f.py", byLength)
	evaluated, grown := filepath.Join(dir, "eval.jsonl"), filepath.Join(dir, "rollout.jsonl")
	eval := on(model, "eval", "--data", rows, "--set", function, "--max-tokens", "6", "--out", evaluated)
	run(t, 0, append(eval, "--set", "data.apply_chat_template=false")...)
	raw := column(contents(t, evaluated), "output_ids")

	rollout := on(model, "rollout", "--data", rows, "--out", grown, "--temperature", "0", "--max-width", "1",
		"--max-depth", "1", "--max-token-per-step", "6", "--force-answer-remaining-token", "0")
	run(t, 0, append(rollout, "--raw")...)
	same(t, "the raw tokens", column(contents(t, grown), "token_ids"), raw)
	run(t, 0, rollout...)
	run(t, 0, eval...)
	templated := column(contents(t, evaluated), "output_ids")
	same(t, "the tokens after the template", column(contents(t, grown), "token_ids"), templated)
	same(t, "whether the template matters", templated != raw, true)

	scored, _ := run(t, 0, "reward", "score", grown, function)
	same(t, "the score of a trajectory", column(scored, "score"), column(contents(t, evaluated), "score"))
	contains(t, scored, `"row":1`, `"id":"a7"`)
}

func TestACheckpointFolderNamesItsModelOrAdapter(t *testing.T) {
	model := testmodel.Write(t, testmodel.Spec{})
	rows := file(t, "rows.jsonl", `{"prompt": "Why?"}`)
	train := func(keys ...string) string {
		dir := t.TempDir()
		_, log := run(t, 0,
			append([]string{"train", "actor_rollout_ref.model.path=" + model, "data.train_files=" + rows,
				"data={train_batch_size:1,max_response_length:4}", "actor_rollout_ref.rollout.n=4",
				"algorithm.adv_estimator=grpo", "actor_rollout_ref.actor.optim.lr=1e-2",
				"trainer.default_local_dir=" + dir,
				"custom_reward_function.path=" + file(t, "f.py", byLength),
				"trainer={total_training_steps:1,threads:1,save_freq:1}"}, keys...)...)
		checkpoint := filepath.Join(dir, "global_step_1")
		contains(t, log, "saved "+checkpoint)
		return checkpoint
	}
	sample := func(model string, flags ...string) string {
		out, _ := run(t, 0, on(model, "rollout", append(flags, "--data", rows, "--seed", "1", "--max-depth", "1",
			"--max-token-per-step", "4", "--force-answer-remaining-token", "0")...)...)
		return out
	}
	full, lora := train(), train("actor_rollout_ref.model.lora_rank=4")
	same(t, "the model", sample(full), sample(filepath.Join(full, "actor", "huggingface")))
	adapted := sample(model, "--lora-adapter", lora)
	same(t, "the adapter", adapted, sample(model, "--lora-adapter", filepath.Join(lora, "actor", "lora_adapter")))
	same(t, "whether the adapter matters", adapted != sample(model), true)
	train("actor_rollout_ref.model.path=" + full)

	merged := filepath.Join(t.TempDir(), "new", "merged")
	run(t, 0, "merge", "--lora-adapter", lora, "--out", merged)
	same(t, "whether the merged model differs", sample(merged) != sample(model), true)
	for want, flags := range map[string][]string{
		"not a new or empty folder": {"--lora-adapter", lora, "--out", merged},
		"no --lora-adapter":         {"--out", t.TempDir()},
		"adapter_config.json":       {"--lora-adapter", full, "--out", t.TempDir()},
		"bfloat16 or float32":       {"--lora-adapter", lora, "--out", t.TempDir(), "--dtype", "int8"},
	} {
		_, log := run(t, 2, append([]string{"merge"}, flags...)...)
		contains(t, log, want)
	}
	left, err := os.ReadDir(filepath.Dir(merged))
	check(t, err)
	same(t, "entries beside the merged model", len(left), 1)
}
