package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"treepo/internal/testing/testmodel"
)

// before puts a proxy before a server. It passes on the requests that answer does not take.
func before(t *testing.T, address string, answer func(http.ResponseWriter, *http.Request) bool) string {
	target, err := url.Parse(address)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !answer(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	return front.URL
}

func TestTrainingOnReplicasEndsWithTheSameWeights(t *testing.T) {
	model := testmodel.Write(t, testmodel.Spec{})
	rows := file(t, "rows.jsonl", strings.Repeat(`{"prompt": "a", "data_source": "treepo/writing"}`+"\n"+
		`{"prompt": "b", "data_source": "treepo/writing"}`+"\n", 3))
	train := func(status int, replicas string, more ...string) (weights, log, metrics string) {
		dir := t.TempDir()
		_, log = run(t, status,
			slices.Concat([]string{"train", "actor_rollout_ref.model.path=" + model, "data.train_files=" + rows,
				"data={train_batch_size:6,max_response_length:12}", "algorithm.adv_estimator=optimal_token_baseline",
				"actor_rollout_ref.actor.optim.lr=1e-2",
				"actor_rollout_ref.rollout={n:4,infer_mode:tree,tree_max_token_per_step:4,tree_max_depth:3}",
				"actor_rollout_ref.rollout.replicas=[" + replicas + "]",
				"trainer={total_training_steps:3,save_freq:3,threads:1}", "trainer.default_local_dir=" + dir}, more)...)
		saved, _ := os.ReadFile(filepath.Join(dir, "global_step_3", "actor", "master.safetensors"))
		journal, _ := os.ReadFile(filepath.Join(dir, "metrics.jsonl"))
		return string(saved), log, string(journal)
	}
	_, steady := serve(t, testmodel.Write(t, testmodel.Spec{Seed: 1}))
	_, second := serve(t, model)
	var trees atomic.Int64
	flaky := before(t, second, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/tree_rollout" && trees.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
		return false
	})
	for _, rank := range []string{"0", "2"} {
		trees.Store(0)
		want, _, _ := train(0, "", "actor_rollout_ref.model.lora_rank="+rank)
		got, log, metrics := train(0, steady+","+flaky, "actor_rollout_ref.model.lora_rank="+rank)
		contains(t, log, "is out, and the others grow its trees", "is back")
		same(t, "the weights agree", got == want && want != "", true)
		same(t, "the log-probs were computed again", strings.Contains(metrics, "old_log_prob"), false)
	}

	for _, mode := range []string{"colocate_async", "separate_async"} {
		trees.Store(0)
		async := "trainer.v1={trainer_mode:" + mode + ",sampler:{round_tokens:5}}"
		want, _, _ := train(0, "", async)
		got, _, metrics := train(0, steady+","+flaky, async)
		same(t, "the weights agree under "+mode, got == want && want != "", true)
		contains(t, metrics, `"training/off_policy/trajectory_staleness_worst/max":1`)
	}

	// This one claims to be a GPU, and its log-probs are all wrong.
	foreign := before(t, steady, func(w http.ResponseWriter, r *http.Request) bool {
		switch r.URL.Path {
		case "/server_info":
			fmt.Fprint(w, `{"device": "cuda:0 (A GPU, sm90 kernels)"}`)
		case "/v1/tree_rollout":
			target, _ := url.Parse(steady)
			relayed := httptest.NewRecorder()
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(relayed, r)
			fmt.Fprint(w,
				regexp.MustCompile(`"logprobs":\[-\d`).ReplaceAllString(relayed.Body.String(), `"logprobs":[-40`))
		default:
			return false
		}
		return true
	})
	want, _, _ := train(0, "")
	got, _, metrics := train(0, foreign)
	same(t, "the weights agree", got == want, true)
	contains(t, metrics, `"training/replica_logprob_diff_max":3`, `"training/rollout_probs_diff_max":0,`)

	_, other := serve(t, testmodel.Write(t, testmodel.Spec{Config: map[string]any{"hidden_size": 32}}))
	_, log, _ := train(2, other)
	contains(t, log, "no replica is left", "send weights of that model")
}

func TestWithoutItsPackageWandbIsMentionedOnce(t *testing.T) {
	_, log := run(t, 0, "train", "nano.warmup_steps=1", "algorithm.filter_groups.enable=false",
		"data={train_batch_size:1,max_response_length:4}", "trainer.default_local_dir="+t.TempDir(),
		"trainer={total_training_steps:2,val_before_train:false,test_freq:-1,logger:[wandb],python:no-such-python}",
		"actor_rollout_ref.rollout.tensor_model_parallel_size=2")
	same(t, "notices", strings.Count(log, "Weights & Biases"), 1)
	contains(t, log, "tensor_model_parallel_size is 2, and this run takes 1")
}

func TestTheShellCompletesRecipes(t *testing.T) {
	out, _ := run(t, 0, "__complete", "train", "count")
	contains(t, out, "countdown-nano\n")
	out, _ = run(t, 0, "completion", "bash")
	contains(t, out, "__complete")
}
