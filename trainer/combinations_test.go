package trainer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"treepo/engine"
	"treepo/internal/data/dataset"
	"treepo/internal/data/runfolder"
	"treepo/internal/rollout"
	"treepo/internal/testing/testmodel"
	"treepo/server"
	"treepo/trainer/agent"
	"treepo/trainer/reward"
	"treepo/tree"
)

// startReplicas serves a recipe's model twice, and returns the key that makes a run sample there.
func (s recipe) startReplicas(t *testing.T) string {
	t.Helper()
	c, err := s.load()
	must(t, err)
	var addresses []string
	for range 2 {
		e, err := engine.Open(t.Context(), engine.Options{
			Model: c.ActorRolloutRef.Model.Path, Precision: c.ActorRolloutRef.Model.Precision, Threads: 1,
			Device: testmodel.Device(),
		})
		must(t, err)
		replica, err := server.New(e, server.DefaultOptions())
		must(t, err)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		go replica.Serve(listener) //nolint:errcheck // the runs would fail
		t.Cleanup(func() {
			_ = replica.Shutdown(t.Context()) // which has ended, so nothing is waited for
			e.Close()
		})
		addresses = append(addresses, "http://"+listener.Addr().String())
	}
	return "A.rollout.replicas=[" + strings.Join(addresses, ",") + "]"
}

// A tally is an environment with state: each call of echo gives the sum of its arguments so far.
type tally struct{ sum int }

func (tally) Tools() []json.RawMessage {
	return []json.RawMessage{[]byte(`{"function": {"name": "echo"}}`)}
}

func (tally) Start(context.Context, agent.Task) (agent.Session, error) { return new(tally), nil }

func (s *tally) Call(_ context.Context, _ string, arguments json.RawMessage) (agent.Result, error) {
	var in struct{ N int }
	err := json.Unmarshal(arguments, &in)
	s.sum += in.N
	return agent.Result{Text: fmt.Sprint(s.sum % 10)}, err
}

func (s *tally) Fork() agent.Session { return new(*s) }

func (*tally) Close() {}

const twoCallsFile = agentFile + `
def two_calls(base_url, row):
    messages = [{"role": "user", "content": row["prompt"]}]
    first = ask(base_url, messages, max_tokens=6)
    second = ask(base_url, [*messages, first, {"role": "user", "content": "so?"}], max_tokens=9)
    return first["content"] + second["content"]
`

// agents returns three steps of a run for each kind of agent.
func agents(t *testing.T) map[string]recipe {
	t.Helper()
	both := recipe{
		"data.train_files=" + questions(t, "own", 16), "data.train_batch_size=2", "A.rollout.n=6",
		"data.max_response_length=40", "A.actor.optim.lr=1e-2", "trainer.total_training_steps=3",
		"trainer.v1.sampler.max_off_policy_threshold=null", "trainer.log_trees=0",
	}
	return map[string]recipe{
		"one turn":    tiny(t).with(both...),
		"tools":       calling(t).with(both...),
		"environment": walking(t).with(both...),
		"function": tiny(t).with(both...).with("data.max_response_length=100", "A.rollout.agent.num_workers=2",
			"A.rollout.agent.function.path="+write(t, filepath.Join(t.TempDir(), "agent.py"), twoCallsFile),
			"A.rollout.agent.function.name=two_calls"),
	}
}

// grownBy returns the run under a growth rule, or under plain sampling.
func (s recipe) grownBy(rule string) recipe {
	switch rule {
	case "vanilla":
		return s
	case tree.TreePO:
		s = s.with("A.rollout.tree_max_token_per_step=4", "A.rollout.tree_max_depth=10")
	case tree.Custom:
		return s.with(growthPath + restlessFile).estimatedBy(restlessFile)
	case "auto":
		return s.with("A.rollout.tree_growth=auto", "algorithm.adv_estimator=null")
	}
	return s.with("A.rollout.tree_growth="+rule, "algorithm.adv_estimator=node")
}

func (s recipe) inMode(mode string) recipe {
	if mode == "sync" {
		return s
	}
	return s.with("trainer.v1.trainer_mode="+mode, "trainer.v1.sampler.round_tokens=3")
}

// runCounting runs with the tally as its tool, and with a reward that is a hash of the response.
// It returns how often that reward was called.
func (s recipe) runCounting(t *testing.T) int {
	t.Helper()
	c, err := s.load()
	must(t, err)
	var calls atomic.Int64
	c.Rewards.Own = map[string]reward.Reward{
		"own": reward.Func(func(_ context.Context, _ reward.Task, response string) (reward.Result, error) {
			calls.Add(1)
			return reward.Result{Score: float64(crc32.ChecksumIEEE([]byte(response)) % 4)}, nil
		}),
	}
	var o Options
	if c.ActorRolloutRef.Rollout.Agent.DefaultAgentLoop == "tool_agent" {
		o.Environments = []agent.Environment{tally{}}
	}
	trainer, err := Open(t.Context(), c, o)
	must(t, err)
	must(t, errors.Join(trainer.Run(t.Context()), trainer.Close()))
	return int(calls.Load())
}

// wantCombines runs a recipe on its own engine, on replicas, and across a resume, and compares all three.
func (s recipe) wantCombines(t *testing.T, replicas string) {
	t.Helper()
	dump := t.TempDir()
	alone := s.anew(t).with("trainer.rollout_data_dir=" + dump)
	calls := alone.runCounting(t)
	alone.wantColumn(t, "training/rollout_probs_diff_max", 0, 0, 0)
	if norm := slices.Min(alone.column(t, "actor/grad_norm")); !(norm > 0) {
		t.Errorf("a gradient's norm is %v", norm)
	}

	responses := 0
	for step := 1; step <= 3; step++ {
		responses += len(readRows[dataset.Generation](t, filepath.Join(dump, fmt.Sprint(step, ".jsonl"))))
	}
	open, err := rollout.ReadOpenGroups(alone.path(t, runfolder.Checkpoint(3)))
	must(t, err)
	for _, g := range open.Groups {
		responses += len(g.Responses)
	}
	remote, resumed := s.anew(t).with(replicas), s.anew(t)
	remoteCalls := remote.runCounting(t)
	resumedCalls := resumed.with("trainer.total_training_steps=1").runCounting(t) + resumed.runCounting(t)
	if calls != responses || remoteCalls != responses || resumedCalls != responses {
		t.Errorf("%d responses took %d calls of the reward, %d on replicas, and %d across a resume",
			responses, calls, remoteCalls, resumedCalls)
	}
	for name, other := range map[string]recipe{"on replicas": remote, "across a resume": resumed} {
		if other.weights(t, 3) != alone.weights(t, 3) {
			t.Errorf("the weights differ %s", name)
		}
		other.wantColumn(t, "training/rollout_probs_diff_max", 0, 0, 0)
	}

	if open.Drawn > 0 {
		// The trainer scores stale tokens again, which would hide a gap. On weights that stand still it need not.
		still := s.anew(t).with("A.actor.optim.lr=0", "algorithm.rollout_correction.bypass_mode=true")
		still.runCounting(t)
		still.wantColumn(t, "training/rollout_probs_diff_max", 0, 0, 0)
		if slices.Max(alone.column(t, offPolicy+"trajectory_staleness_worst/max")) == 0 {
			t.Error("no group was carried over")
		}
	}
}

func TestEveryAgentCombinesWithEveryRuleSamplerAndMode(t *testing.T) {
	rules := []string{
		"vanilla", "auto", tree.Independent, tree.Adaptive, tree.Split, tree.Entropy, tree.TreeGRPO, tree.ARPO,
		tree.TreePO, tree.Custom,
	}
	for name, base := range agents(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			replicas := base.startReplicas(t)
			for i, rule := range rules {
				for _, mode := range []string{"sync", "colocate_async", "separate_async"} {
					t.Run(rule+"/"+mode, func(t *testing.T) {
						s := base.grownBy(rule).inMode(mode)
						if name == "function" && i > slices.Index(rules, tree.Adaptive) {
							_, err := s.load()
							contains(t, fmt.Sprint(err), "neither forked nor sampled in step", "infer_mode=vanilla")
							return
						}
						s.wantCombines(t, replicas)
					})
				}
			}
		})
	}
}

func TestEveryAgentCombinesWithGrammarsRewardModelsAndTheTokenBaseline(t *testing.T) {
	for name, base := range agents(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			replicas, forking := base.startReplicas(t), tree.Entropy
			if name == "function" {
				forking = tree.Independent
			}
			// A fork in the middle of a turn must not start the grammar anew.
			const turn = `[a-z]{1,5}(#### 1 \(\d+\)|<tool_call>[^<]*</tool_call>)?`
			model := recipe{
				"reward_model.enable=true", "reward_model.model.path=" + classifier(t), "reward_model.rule_weight=1",
			}
			for feature, s := range map[string]recipe{
				"grammar":      base.grownBy(forking).with("A.rollout.structured_outputs.regex='" + turn + "'"),
				"reward model": base.grownBy(tree.Adaptive).with(model...),
				"baseline":     base.grownBy(forking).with("algorithm.adv_estimator=optimal_token_baseline"),
			} {
				for _, mode := range []string{"sync", "separate_async"} {
					t.Run(feature+"/"+mode, func(t *testing.T) { s.inMode(mode).wantCombines(t, replicas) })
				}
			}
		})
	}
}

func TestEveryAgentCombinesWithRanks(t *testing.T) {
	for name, base := range agents(t) {
		s := base.grownBy(tree.Adaptive).inMode("separate_async").with("data.train_files="+questions(t, "none", 16),
			"reward_model.enable=true", "reward_model.model.path="+classifier(t))
		if name == "tools" {
			s = s.with("A.rollout.agent.num_workers=1",
				"A.rollout.multi_turn.function_tool_path="+write(t, filepath.Join(t.TempDir(), "f.py"), echoFile))
		}
		alone := s.anew(t)
		alone.run(t)
		for _, shared := range []recipe{s.anew(t), s.anew(t).with(base.startReplicas(t))} {
			shared.runOn(t, 2)
			wantSameRun(t, shared, alone, 3)
		}
	}
}
