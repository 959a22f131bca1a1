package text

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

func pieces(tok *Tokenizer, ids []int32) string {
	var all []string
	for _, id := range ids {
		all = append(all, string(tok.TokenBytes(id)))
	}
	return strings.Join(all, "|")
}

func TestEncode(t *testing.T) {
	bytes := byteLevelFile("a a", "Ġ b", "Ġ Ġ").load(t)
	fallback := byteFallbackFile("▁ a", "界 a").load(t)
	for _, c := range []struct {
		tok        *Tokenizer
		text, want string
	}{
		{bytes, "", "<s>"},
		{bytes, "aaa   b", "<s>|aa|a|  | b"},
		{bytes, "a</s>a</s", "<s>|a|</s>|a|<|/|s"},
		{bytes, "a\xff\xfe", "<s>|a|\xef|\xbf|\xbd"},
		{fallback, "a界a é", "<s>| a|界a| |\xc3|\xa9"},
		{fallback, "a</s>a", "<s>| a|</s>|a"},
	} {
		if got := pieces(c.tok, c.tok.Encode(c.text, true)); got != c.want {
			t.Errorf("%q: got %q, want %q", c.text, got, c.want)
		}
	}
}

func TestTextSurvivesEncodingOnManyGoroutines(t *testing.T) {
	eachKind(t, func(t *testing.T, tok *Tokenizer) {
		var group sync.WaitGroup
		for seed := range uint64(4) {
			group.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 0))
				for range 500 {
					text := "b" + randomText(rng)
					ids := tok.Encode(text, false)
					if got := tok.Decode(ids, false); got != text {
						t.Errorf("got %q, want %q", got, text)
					}
					clear(ids) // must not reach the cache
				}
			})
		}
		group.Wait()
	})
}

// mergeSlowly is the definition that mergeAll must meet.
func mergeSlowly(ids []int32, merges map[pair]merge) []int32 {
	for {
		at, best := -1, merge{}
		for i := 1; i < len(ids); i++ {
			if m, ok := merges[pair{ids[i-1], ids[i]}]; ok && (at < 0 || m.rank < best.rank) {
				at, best = i-1, m
			}
		}
		if at < 0 {
			return ids
		}
		ids = slices.Replace(ids, at, at+2, best.id)
	}
}

func TestMergesGoByRankThenPosition(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	var work workspace
	for range 3000 {
		merges := map[pair]merge{}
		for i, rank := range rng.Perm(20) {
			known := int32(2 + i/2)
			merges[pair{rng.Int32N(known), rng.Int32N(known)}] = merge{int32(rank), known}
		}
		word := make([]int32, rng.IntN(40))
		for i := range word {
			word[i] = rng.Int32N(2)
		}
		got := slices.Clone(word)
		got = got[:work.mergeAll(got, merges)]
		if want := mergeSlowly(slices.Clone(word), merges); !slices.Equal(got, want) {
			t.Fatalf("%v under %v: got %v, want %v", word, merges, got, want)
		}
	}
}

// At quadratic cost these words would take minutes each. BenchmarkHugeWord shows the growth.
func TestHugeWordsComeBackWhole(t *testing.T) {
	eachKind(t, func(t *testing.T, tok *Tokenizer) {
		for _, unit := range []string{"a", " ", " \n", "</"} {
			word := "a" + strings.Repeat(unit, 1<<17)
			if got := tok.Decode(tok.Encode(word, false), false); got != word {
				t.Errorf("%d bytes of %q came back as %d", len(word), unit, len(got))
			}
		}
	})
}
