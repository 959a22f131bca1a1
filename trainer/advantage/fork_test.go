package advantage

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

// spelt returns a response with a token for each letter. A capital costs one nat, a small letter none,
// and a digit is forced.
func spelt(text string, score float64) Response {
	r := Response{Score: score}
	for _, letter := range text {
		mask, logprob := int32(1), 0.0
		if letter < 'A' {
			mask, logprob = 0, math.NaN()
		} else if letter < 'a' {
			logprob = -1
		}
		r.TokenIDs, r.Mask, r.Logprobs = append(r.TokenIDs, letter), append(r.Mask, mask), append(r.Logprobs, logprob)
	}
	return r
}

func TestForkCreditsWhereResponsesPart(t *testing.T) {
	for name, c := range map[string]struct {
		batch []Response
		want  [][]float64
	}{
		"two forks": {
			[]Response{spelt("aBcDe", 1), spelt("aBcEe", 0), spelt("aCcD", 0), spelt("aCcD", 0)},
			[][]float64{{0, 0.25, 0, 0.5, 0}, {0, 0.25, 0, -0.5, 0}, {0, -0.25, 0, 0}, {0, -0.25, 0, 0}},
		},
		"a fork that a tool made": {
			[]Response{spelt("A1b", 1), spelt("A2b", 0)}, [][]float64{{0, 0, 0}, {0, 0, 0}},
		},
		"a response that ends before the fork": {
			[]Response{spelt("A", 9), spelt("AB", 1), spelt("AC", 0)}, [][]float64{{0}, {0, 0.5}, {0, -0.5}},
		},
		"equal rewards that do not add up exactly": {
			[]Response{spelt("A", 0.1), spelt("A", 0.1), spelt("A", 0.1), spelt("B", 0.1)},
			[][]float64{{0}, {0}, {0}, {0}},
		},
		"tails with less than half of the surprisal": {
			[]Response{spelt("AC", 1), spelt("Bc", 0)}, [][]float64{{0.5, 0}, {-0.5, 0}},
		},
		"tails with half of it": {
			[]Response{spelt("AC", 1), spelt("B1C", 0)}, [][]float64{{0.5, 0.5}, {-0.5, 0, -0.5}},
		},
		"a group of one": {[]Response{spelt("ab", 2)}, [][]float64{{2, 2}}},
	} {
		got, err := Estimate(c.batch, Options{Estimator: "fork"})
		if err != nil || !reflect.DeepEqual(got.Advantages, c.want) {
			t.Errorf("%s: got %v, %v; want %v", name, got.Advantages, err, c.want)
		}
	}
}

func TestForkFollowsItsDefinition(t *testing.T) {
	random, byFork := rand.New(rand.NewPCG(7, 8)), 0
	for range 300 {
		batch := make([]Response, 2+random.IntN(16))
		for i := range batch {
			text := make([]byte, 5)
			for at := range text {
				text[at] = "aaBC"[random.IntN(4)]
			}
			batch[i] = spelt(string(text), random.NormFloat64())
			batch[i].Group = i % (1 + len(batch)/4)
		}
		got, err := Estimate(batch, Options{Estimator: "fork"})
		if err != nil {
			t.Fatal(err)
		}
		value := func(r Response, length int) (s summary) {
			for _, other := range batch {
				if other.Group == r.Group && slices.Equal(other.TokenIDs[:length], r.TokenIDs[:length]) {
					s.add(other.Score)
				}
			}
			return s
		}
		lead := map[int]float64{} // the surprisal outside the tails, minus that in them
		for _, r := range batch {
			for at, logprob := range r.Logprobs {
				lead[r.Group] -= logprob * math.Copysign(1, value(r, at).count-2)
			}
		}
		for i, r := range batch {
			for at, advantage := range got.Advantages[i] {
				want := r.Score - value(r, 0).mean
				if lead[r.Group] > 0 {
					want, byFork = value(r, at+1).mean-value(r, at).mean, byFork+1
				}
				if math.Abs(advantage-want) > 1e-12 {
					t.Fatalf("token %d of response %d has %v, not %v, in %+v", at, i, advantage, want, batch)
				}
			}
		}
	}
	if byFork < 1000 || byFork > 12000 {
		t.Errorf("%d tokens were credited by their forks, so one of the two cases is hardly tested", byFork)
	}
}
