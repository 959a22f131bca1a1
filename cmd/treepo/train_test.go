package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"treepo/internal/testing/testmodel"
)

func TestTrainDryRunOpensNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run")
	out, _ := run(t, 0, "train", "--dry-run", "trainer.default_local_dir="+dir)
	contains(t, out, "nano:\n  enable: true\n")
	out, log := run(t, 0, "train", "--config-name", "ppo_trainer",
		"actor_rollout_ref.model.path=no/such-model", "+trainer.balance_batch=true",
		"data.train_files=missing.parquet", "actor_rollout_ref.model.tokenizer_path=other",
		"trainer.default_local_dir="+dir, "--dry-run")
	contains(t, out, "train_batch_size: 1024\n", "path: no/such-model\n")
	contains(t, log, "trainer.balance_batch")
	if _, err := os.Stat(dir); err == nil {
		t.Error("a dry run made its folder")
	}
	out, _ = run(t, 0, "train", "--help")
	contains(t, out, "countdown-nano", "--dry-run")
}

func TestTrainEvalAndDataRefuseBadInput(t *testing.T) {
	folder := "trainer.default_local_dir=" + t.TempDir()
	rows := file(t, "rows.jsonl", `{"prompt": "a", "data_source": "riddles", "reward_model": {"ground_truth": "1"}}`)
	for want, args := range map[string][]string{
		"did you mean trainer.seed":   {"train", "trainer.sead=1"},
		"the built-in recipes are":    {"train", "countdown-mega"},
		"trainer.serve_host is empty": {"train", "trainer.serve_port=0", "trainer.serve_host=", folder},
		"has no config.json": {"train", "countdown-nano", "actor_rollout_ref.model.path=" + t.TempDir(),
			folder},
		"there is no --data":           {"eval"},
		"n is 0":                       {"eval", "--data", rows, "--n", "0"},
		"line 1: no reward is known":   {"eval", "--data", rows},
		"there is no task \"riddles\"": {"data", "riddles", "--out", t.TempDir()},
		"there is no --out":            {"data", "countdown"},
		"max_numbers is 2":             {"data", "countdown", "--out", t.TempDir(), "--max-numbers", "2"},
	} {
		_, log := run(t, 2, args...)
		contains(t, log, want)
	}
}

func TestTrainServesAndSavesOnASignal(t *testing.T) {
	data, dir := t.TempDir(), t.TempDir()
	run(t, 0, "data", "countdown", "--out", data, "--train", "8", "--test", "2")
	args := []string{"train", "actor_rollout_ref.model.path=" + testmodel.Write(t, testmodel.Spec{}),
		"data.train_files=" + filepath.Join(data, "train.parquet"),
		"data={train_batch_size:2,max_response_length:8,max_prompt_length:16,truncation:left}",
		"actor_rollout_ref.rollout.n=2", "algorithm.adv_estimator=grpo",
		"trainer={total_training_steps:1000000,threads:1,serve_port:0}", "trainer.default_local_dir=" + dir}
	p := background(t, args...)
	url := "http://" + p.await(t, " at http://")
	p.await(t, "step 1/")
	response, err := http.Post(url+"/v1/tree_rollout", "application/json",
		strings.NewReader(`{"prompt": "hi", "max_tokens": 2, "n": 2}`))
	check(t, err)
	defer response.Body.Close()
	var body struct {
		Version int `json:"weight_version"`
	}
	if err := json.NewDecoder(response.Body).Decode(&body); err != nil ||
		response.StatusCode != http.StatusOK || body.Version < 1 {
		t.Errorf("the live policy answered %s with version %d (%v)", response.Status, body.Version, err)
	}

	check(t, p.Process.Signal(syscall.SIGTERM))
	status, log := p.wait()
	same(t, "exit status", status, 1)
	journal, err := os.ReadFile(filepath.Join(dir, "metrics.jsonl"))
	check(t, err)
	steps := strings.Count(string(journal), "\n")
	contains(t, log, fmt.Sprintf("global_step_%d; the same command resumes", steps))
	_, log = run(t, 0, append(args, fmt.Sprint("trainer.total_training_steps=", steps+1))...)
	contains(t, log, "resuming from", fmt.Sprintf("step %d/%[1]d", steps+1))
}

func TestEvalByModelAndByURL(t *testing.T) {
	model := testmodel.Write(t, testmodel.Spec{})
	row := `{"prompt": [{"role": "user", "content": "a"}], "data_source": %q, "reward_model": {"ground_truth": "1"}}` +
		"\n"
	first, second := fmt.Sprintf(row, "treepo/gsm8k"), fmt.Sprintf(row, "openai/gsm8k")
	flags := []string{
		"--data", file(t, "a.jsonl", first+second), "--data", file(t, "b.jsonl", first+second), "--limit", "3", "--n",
		"3", "--max-tokens", "40",
	}
	out, log := run(t, 0, on(model, "eval", flags...)...)
	contains(t, out, `{"data_source":"treepo/gsm8k","prompts":2,"n":3,"accuracy":0,"pass_at_k":{"1":0,"2":0,"3":0},`,
		`"openai/gsm8k","prompts":1,`)
	contains(t, log, "pass@3 0.0%")
	_, url := serve(t, model)
	remote, _ := run(t, 0, append([]string{"eval", "--url", url}, flags...)...)
	same(t, "the result by URL", remote, out)
}
