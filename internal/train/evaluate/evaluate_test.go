package evaluate

import (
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
		if got := (Groups{group}).Best(Score, k); math.Abs(got-sum/subsets) > 1e-12 {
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
		if g := (Groups{c.group}); g.Majority(Acc) != c.vote || g.Mean(Format) != c.format {
			t.Errorf("%v: vote %v and format %v, want %v and %v",
				c.group, g.Majority(Acc), g.Mean(Format), c.vote, c.format)
		}
	}
	if got := Ks(6); !slices.Equal(got, []int{1, 2, 4, 6}) {
		t.Errorf("Ks(6) = %v", got)
	}
}
