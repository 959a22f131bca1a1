package sampling

import (
	"slices"
	"testing"

	"treepo/internal/testing/chisquare"
)

func TestRelatedStreamsAreIndependent(t *testing.T) {
	const side = 8
	root := func(i int) Key { return RootKey(int64(i), nil) }
	for name, pair := range map[string]func(i int) (a, b float64){
		"draws": func(i int) (a, b float64) { return root(0).Uniform(2 * i), root(0).Uniform(2*i + 1) },
		"seeds": func(i int) (a, b float64) { return root(2 * i).Uniform(0), root(2*i + 1).Uniform(0) },
		"prompts": func(i int) (a, b float64) {
			return RootKey(0, []int32{0}).Uniform(i), RootKey(0, []int32{0, 0}).Uniform(i)
		},
		"siblings": func(i int) (a, b float64) {
			return root(i).Child(0).Uniform(0), root(i).Child(1).Uniform(0)
		},
		"parent, child": func(i int) (a, b float64) { return root(0).Uniform(i), root(0).Child(0).Uniform(i) },
		"child and round": func(i int) (a, b float64) {
			return root(0).Child(i).Uniform(0), root(0).Round(i).Uniform(0)
		},
		"cousins": func(i int) (a, b float64) {
			return root(i).Child(0).Child(1).Uniform(0), root(i).Child(1).Child(0).Uniform(0)
		},
	} {
		counts := make([]int, side*side)
		for i := range 50000 {
			a, b := pair(i)
			counts[int(a*side)*side+int(b*side)]++
		}
		if !chisquare.Fits(counts, slices.Repeat([]float64{1.0 / side / side}, side*side)) {
			t.Errorf("%s: the pairs are not even: %v", name, counts)
		}
	}
}

func TestOnlyARepeatedPromptGetsAnotherSeed(t *testing.T) {
	s := Seeds(new(int64(7)), [][]int32{{1}, {2}, {1}, {1}})
	if s[0] != 7 || s[1] != 7 || s[2] == 7 || s[3] == 7 || s[2] == s[3] || max(s[2], s[3]) >= 1<<53 {
		t.Errorf("the seeds are %v", s)
	}
}
