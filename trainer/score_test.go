package trainer

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"treepo/trainer/advantage"
	"treepo/trainer/reward"
	"treepo/tree"
)

// tryWith runs with a reward of its own for the data source "own".
func (s recipe) tryWith(t *testing.T, own reward.Func) error {
	t.Helper()
	c, err := s.load()
	must(t, err)
	c.Rewards.Own = map[string]reward.Reward{"own": own}
	trainer, err := Open(t.Context(), c, Options{})
	must(t, err)
	defer trainer.Close()
	return trainer.Run(t.Context())
}

func byLength(_ context.Context, _ reward.Task, response string) (reward.Result, error) {
	return reward.Result{Score: float64(len(response))}, nil
}

func TestABrokenRewardStopsTheRunWithACheckpoint(t *testing.T) {
	rows := questions(t, "own", 16)
	whole := tiny(t).with("data.train_files="+rows, "rewards.retry_delay=0", "data.val_files="+rows,
		"trainer.val_before_train=false")
	must(t, whole.tryWith(t, byLength))
	// in the next step, and in a validation
	for _, s := range []recipe{whole.anew(t), whole.with("trainer.test_freq=1").anew(t)} {
		var calls atomic.Int32
		err := s.tryWith(t, func(ctx context.Context, task reward.Task, response string) (reward.Result, error) {
			if calls.Add(1) > 4*4 {
				return reward.Result{}, errors.New("the service is down")
			}
			return byLength(ctx, task, response)
		})
		if !errors.Is(err, reward.ErrBroken) {
			t.Fatalf("got %v", err)
		}
		contains(t, err.Error(), "rows.jsonl line", "the service is down")
		s.weights(t, 1)
		must(t, s.tryWith(t, byLength))
		s.wantColumn(t, "training/global_step", 1, 2)
		if s.weights(t, 2) != whole.weights(t, 2) {
			t.Error("the resumed run has other weights")
		}
	}
}

func TestTimeoutsAndPartsAreLogged(t *testing.T) {
	s := tiny(t).with(`rewards.mix=["openai/* = gsm8k + 0.5*own"]`,
		"algorithm.filter_groups={enable:true,metric:gsm8k}", "trainer.total_training_steps=1")
	must(t, s.tryWith(t, func(context.Context, reward.Task, string) (reward.Result, error) {
		return reward.Result{Score: 4, TimedOut: true}, nil
	}))
	s.wantColumn(t, "reward/parts/own", 4)
	s.wantColumn(t, "reward/timeouts", 16*s.column(t, "train/num_gen_batches")[0])
	s.wantColumn(t, "critic/score/mean", 2+s.column(t, "critic/acc/mean")[0])

	err := s.with("algorithm.filter_groups.metric=other").anew(t).tryWith(t, byLength)
	if !errors.Is(err, ErrBadInput) || !strings.Contains(err.Error(), "does not report") {
		t.Errorf("got %v", err)
	}
}

func TestValidationKeepsTheSourcesOfAPythonRewardApart(t *testing.T) {
	function := write(t, filepath.Join(t.TempDir(), "f.py"),
		"def compute_score(data_source, **_):\n    return {'score': 2, 'acc': 1} if data_source == 'A' else 0.5\n")
	s := tiny(t).with("custom_reward_function.path="+function, "trainer.val_only=true",
		"data.val_files=["+questions(t, "B", 3)+","+questions(t, "A", 2)+"]")
	s.run(t)
	s.wantColumn(t, "val-core/A/acc/mean@1", 1)
	s.wantColumn(t, "val-aux/A/reward/mean@1", 2)
	s.wantColumn(t, "val-core/B/reward/mean@1", 0.5)
	s.wantColumn(t, "val-core/B/acc/mean@1")
}

func TestAnEpisodeThatBranchesCountsOnceInTheBaseline(t *testing.T) {
	path := func(mask ...int32) *tree.Trajectory { return &tree.Trajectory{ResponseMask: mask} }
	b := batch{{trajectories: []trajectory{
		{Trajectory: path(1, 0, 1), extra: true}, {Trajectory: path(1), extra: true}, {Trajectory: path(0, 1)},
		{Trajectory: path(1), score: 1},
	}}}
	must(t, b.estimate(advantage.Options{Estimator: "grpo"}))
	for i, want := range [][]float64{{-0.5, 0, -0.5}, {-0.5}, {0, -0.5}, {0.5}} {
		if got := b[0].trajectories[i].advantages; !slices.Equal(got, want) {
			t.Errorf("trajectory %d has the advantages %v, want %v", i, got, want)
		}
	}
}

func TestACreditIsPaidAtItsToken(t *testing.T) {
	path := &tree.Trajectory{ResponseMask: []int32{1, 1, 1}}
	b := batch{{trajectories: []trajectory{{Trajectory: path, score: 0.75, early: []float64{0, 0.25, 0}}}}}
	must(t, b.estimate(advantage.Options{Estimator: "reinforce_plus_plus", Gamma: 1}))
	got := b[0].trajectories[0].returns
	if !slices.EqualFunc(got, []float64{0.75, 0.75, 0.5}, func(a, b float64) bool { return math.Abs(a-b) < 1e-12 }) {
		t.Errorf("the returns are %v", got)
	}
}
