package learner

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAForestHoldsEachPathAndEachBeginningOnce(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		paths := make([]Path, random.IntN(9))
		for i := range paths {
			for paths[i].Prompt = []int32{int32(i / 5)}; random.IntN(5) > 0; {
				paths[i].Response = append(paths[i].Response, random.Int32N(2))
			}
		}
		f, rebuilt := Share(paths), make([][]int32, len(paths))
		for i, tree := range f.Trees {
			starts := map[[2]int]bool{}
			for id, n := range tree.Nodes {
				if key := [2]int{n.Parent, int(n.Tokens[0])}; starts[key] {
					t.Fatalf("seed %d: two children of node %d begin alike", seed, n.Parent)
				} else {
					starts[key] = true
				}
				for index, token := range n.Tokens {
					position, through := f.At(Token{Tree: i, Node: id, Index: index})
					for _, p := range through {
						rebuilt[p] = append(rebuilt[p], token)
						if len(rebuilt[p]) != position+1 || !slices.Equal(tree.Prompt, paths[p].Prompt) {
							t.Fatalf("seed %d: path %d has a token out of place", seed, p)
						}
					}
				}
			}
		}
		if !slices.EqualFunc(paths, rebuilt, func(p Path, got []int32) bool { return slices.Equal(p.Response, got) }) {
			t.Fatalf("seed %d: %v became %v", seed, paths, rebuilt)
		}
	}
}

func TestMicroBatchesComeInNumbersThatRanksCanShare(t *testing.T) {
	for least, want := range map[int]int{1: 1, 2: 2, 3: 4, 5: 6, 7: 8, 9: 12, 17: 24, 33: 40} {
		trees := slices.Repeat([]Tree{{Prompt: []int32{1}, Nodes: []Node{{Parent: -1, Tokens: []int32{2}}}}}, 10*least)
		if batches, err := plan(trees, limit{rows: 10}); len(batches) != want || err != nil {
			t.Errorf("%d full ones become %d (%v), want %d", least, len(batches), err, want)
		}
	}
}
