package trainer

import (
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// auto runs under tree_growth=auto. Its responses are short and alike, so that most groups are credited by forks.
func (s recipe) auto(t *testing.T) recipe {
	t.Helper()
	return s.with("A.rollout.tree_growth=auto", "algorithm.adv_estimator=null", "A.rollout.n=16", "A.rollout.top_k=2",
		"data.max_response_length=6",
		"custom_reward_function.path="+write(t, filepath.Join(t.TempDir(), "r.py"), `
def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    return sum(solution_str.encode()) % 2
`))
}

func TestAutoRepeatsThroughAKillAndOnTwoRanks(t *testing.T) {
	base := wide(t).auto(t).with("trainer.total_training_steps=4", "trainer.save_freq=1")
	alone, killed, shared := base.anew(t), base.anew(t), base.anew(t)
	alone.run(t)
	alone.wantColumn(t, "training/rollout_probs_diff_max", 0, 0, 0, 0)
	killed.kill(t, 0, "step 2/")
	shared.kill(t, 0, "step 3/")
	contains(t, killed.run(t), "resuming from")
	contains(t, shared.runOn(t, 2), "resuming from", "2 ranks share the run")
	wantSameRun(t, killed, alone, 4)
	wantSameRun(t, shared, alone, 4)
}

// An entropy term keeps every token in the update. This one is too small to add to the gradient.
func TestLeavingOutTailsKeepsTheGradient(t *testing.T) {
	s := tiny(t).auto(t).with("data.train_batch_size=16", "A.rollout.n=8")
	whole := s.with("A.actor.entropy_coeff=1e-30").gradient(t)
	byNode := s.with("algorithm.adv_estimator=node", "algorithm.node_prior=0").gradient(t)
	got := s.gradient(t)
	if gap := relativeGap(got, whole); !(gap < 0.02) || got.Trained >= byNode.Trained {
		t.Errorf("the gradients differ by %v; it trained on %d tokens, and node on %d",
			gap, got.Trained, byNode.Trained)
	}

	s, all := s.anew(t), s.with("A.actor.entropy_coeff=1e-30").anew(t)
	s.run(t)
	all.run(t)
	if got, want := s.column(t, "actor/entropy")[0], all.column(t, "actor/entropy")[0]; !near(got, want, 1e-6) {
		t.Errorf("the entropy is reported as %v, and over all tokens it is %v", got, want)
	}
}

func TestAutoHoldsNoMoreMemoryAfterTenTimesTheSteps(t *testing.T) {
	const steps = 20
	// Scratch memory grows to fit the largest micro-batch, so those are small.
	s := tiny(t).auto(t).with(fmt.Sprint("trainer.total_training_steps=", 10*steps+1), "trainer.save_freq=0",
		"A.actor.optim.lr=1e-6", "A.actor.ppo_max_token_len_per_gpu=24")
	var live []float64
	must(t, s.try(t.Context(), watcher(func(line string) {
		for _, step := range []int{steps, 10 * steps} {
			if strings.HasPrefix(line, fmt.Sprintf("step %d/", step)) {
				var stats runtime.MemStats
				runtime.GC()
				runtime.GC() // the second empties the pools
				runtime.ReadMemStats(&stats)
				live = append(live, float64(stats.HeapAlloc))
			}
		}
	})))
	t.Logf("the live heap has %.0f bytes", live)
	// This allows 1 KiB a step, which is less than the token ids of its responses take.
	if len(live) != 2 || live[1]-live[0] > 9*steps<<10 || slices.Min(s.column(t, "perf/trained_tokens")) == 0 {
		t.Errorf("the live heap has %.0f bytes, and the steps trained on %v tokens",
			live, s.column(t, "perf/trained_tokens"))
	}
}

func (s recipe) gradient(t *testing.T) (g Gradient) {
	t.Helper()
	trainer, err := s.open(t.Context(), Options{})
	must(t, err)
	defer trainer.Close()
	must(t, trainer.SampleGradients(t.Context(), 1, func(own Gradient) { g = own }))
	return g
}

// relativeGap returns the distance between two gradients, over the length of the second.
func relativeGap(got, want Gradient) float64 {
	var gap, length float64
	for i, value := range want.Values {
		gap += math.Pow(float64(value-got.Values[i]), 2)
		length += math.Pow(float64(value), 2)
	}
	return math.Sqrt(gap / length)
}
