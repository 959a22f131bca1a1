package evaluate

import (
	"fmt"
	"maps"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"treepo/trainer/reward"
)

func TestBestIsTheMeanOverEverySubset(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		group := make([]reward.Result, 1+random.IntN(8))
		for i := range group {
			group[i].Score = []float64{-1, 0, 0.1, 1}[random.IntN(4)]
		}
		k, sum, subsets := 1+random.IntN(len(group)), 0.0, 0.0
		for set := range uint(1 << len(group)) {
			if bits.OnesCount(set) != k {
				continue
			}
			best := math.Inf(-1)
			for i, r := range group {
				if set>>i&1 == 1 {
					best = max(best, r.Score)
				}
			}
			sum, subsets = sum+best, subsets+1
		}
		got := groups{group}.best(func(r reward.Result) float64 { return r.Score }, k)
		if math.Abs(got-sum/subsets) > 1e-12 {
			t.Fatalf("the best of %d in %v is %v, want %v", k, group, got, sum/subsets)
		}
	}
}

func TestMajority(t *testing.T) {
	right := reward.Result{Acc: 1, Answer: "7"}
	wrong := reward.Result{Answer: "8"}
	other := reward.Result{Answer: "9"}
	none := reward.Result{}
	for _, c := range []struct {
		group        []reward.Result
		vote, format float64
	}{
		{[]reward.Result{wrong, right, other, right}, 1, 1},
		{[]reward.Result{right, wrong, wrong, none}, 0, 0.75},
		{[]reward.Result{none, none, none, right}, 1, 0.25},
		{[]reward.Result{wrong, right, right, wrong}, 0.5, 1},
		{[]reward.Result{none, none}, 0, 0},
	} {
		if s := Summarize(groups{c.group}, len(c.group)); *s.Acc.Majority != c.vote || *s.Format != c.format {
			t.Errorf("%v: vote %v and format %v, want %v and %v", c.group, *s.Acc.Majority, *s.Format, c.vote, c.format)
		}
	}
}

func TestWhenAScoreIsAnAccuracy(t *testing.T) {
	scoreOnly := func(score float64) reward.Result {
		return reward.Result{Score: score, Acc: score, AccIsScore: true, NoAnswers: true}
	}
	for _, c := range []struct {
		result reward.Result
		want   string
	}{
		{scoreOnly(1), "map[val-aux/s/acc/mean@1:1 val-core/s/reward/mean@1:1]"},
		{scoreOnly(0.5), "map[val-aux/s/acc/mean@1:0 val-core/s/reward/mean@1:0.5]"},
		{scoreOnly(3), "map[val-core/s/reward/mean@1:3]"},
		{reward.Result{Score: 3, Acc: 0.5, NoAnswers: true},
			"map[val-aux/s/raw_acc/mean@1:0.5 val-aux/s/reward/mean@1:3 val-core/s/acc/mean@1:0]"},
	} {
		m := map[string]float64{}
		Summarize(groups{{c.result}}, 1).AddMetrics("s", m)
		if got := fmt.Sprint(m); got != c.want {
			t.Errorf("%+v gives %s", c.result, got)
		}
	}
	best := Summarize(groups{make([]reward.Result, 6)}, 6).Reward.Best
	if got := slices.Sorted(maps.Keys(best)); !slices.Equal(got, []int{1, 2, 4, 6}) {
		t.Errorf("the values of k are %v", got)
	}
}
