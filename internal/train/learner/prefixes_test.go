package learner

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMergingKeepsEveryTokenAndHoldsEachPrefixOnce(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 1))
		given := Tree{Prompt: []int32{1}}
		for id := range random.IntN(14) {
			n := Node{Parent: random.IntN(id+1) - 1}
			n.Skip = random.IntN(8) == 0 || n.Parent >= 0 && given.Nodes[n.Parent].Skip
			for range 1 + random.IntN(4) {
				n.Tokens = append(n.Tokens, random.Int32N(2))
			}
			if random.IntN(4) == 0 {
				n.Masks = make([][]uint32, len(n.Tokens))
				n.Masks[0] = []uint32{3}
			}
			given.Nodes = append(given.Nodes, n)
		}
		merged, err := mergePrefixes(0, given)
		check(t, err)
		want, got, seen := prefixesOf(given), map[position]string{}, map[string]bool{}
		for at, prefix := range prefixesOf(merged.Tree) {
			if seen[prefix] {
				t.Fatalf("seed %d: the prefix %s is computed twice", seed, prefix)
			}
			seen[prefix] = true
			for _, origin := range merged.origins[at.node] {
				got[position{origin.node, origin.index + at.index}] += prefix
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("seed %d: %v became %v", seed, want, got)
		}
	}
}

// prefixesOf spells the tokens and the masks up to each token that is not skipped.
func prefixesOf(t Tree) map[position]string {
	prefixes, ends := map[position]string{}, map[int]string{}
	for id, n := range t.Nodes {
		ends[id] = ends[n.Parent]
		for i := 0; i < len(n.Tokens) && !n.Skip; i++ {
			ends[id] += fmt.Sprint(" ", n.Tokens[i])
			if n.Masks != nil && n.Masks[i] != nil {
				ends[id] += fmt.Sprint(n.Masks[i])
			}
			prefixes[position{id, i}] = ends[id]
		}
	}
	return prefixes
}

func TestMicroBatchesComeInNumbersThatRanksCanShare(t *testing.T) {
	for least, want := range map[int]int{1: 1, 2: 2, 3: 4, 5: 6, 7: 8, 9: 12, 17: 24, 33: 40} {
		trees := slices.Repeat([]Tree{{Prompt: []int32{1}, Nodes: []Node{{Parent: -1, Tokens: []int32{2}}}}}, 10*least)
		if batches, err := plan(trees, 10); len(batches) != want || err != nil {
			t.Errorf("%d full ones become %d (%v), want %d", least, len(batches), err, want)
		}
	}
}
