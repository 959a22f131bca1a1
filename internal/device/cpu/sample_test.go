package cpu

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
	"treepo/internal/testing/chisquare"
	"treepo/internal/testing/vectors"
	"treepo/sampling"
)

// byRank returns the ids from the likeliest down.
func byRank(p []float64) []int {
	ids := make([]int, len(p))
	for i := range ids {
		ids[i] = i
	}
	slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(p[b], p[a]) })
	return ids
}

func rescale(p []float64) {
	sum := 0.0
	for _, v := range p {
		sum += v
	}
	for i := range p {
		p[i] /= sum
	}
}

// distribution is the logit pipeline as its definition reads, with a full sort.
func distribution(logits []float32, request device.SampleRequest) []float64 {
	p := make([]float64, len(logits))
	for id, v := range logits {
		p[id] = float64(v)
		if request.Allowed != nil && !slices.Contains(request.Allowed, int32(id)) ||
			slices.Contains(request.Banned, int32(id)) {
			p[id] = math.Inf(-1)
		}
	}
	for _, b := range request.Bias {
		p[b.ID] += float64(b.Value)
	}
	for _, s := range request.Seen {
		p[s.ID] = min(p[s.ID]/float64(request.RepetitionPenalty), p[s.ID]*float64(request.RepetitionPenalty))
		p[s.ID] -= float64(request.FrequencyPenalty)*float64(s.Times) +
			float64(request.PresencePenalty)*float64(min(s.Times, 1))
	}
	top := slices.Max(p)
	for id := range p {
		p[id] = math.Exp((p[id] - top) / request.Temperature)
	}
	for rank, id := range byRank(p) {
		if p[id] < request.MinP || request.TopK > 0 && rank >= request.TopK {
			p[id] = 0
		}
	}
	rescale(p)
	before := 0.0
	for _, id := range byRank(p) {
		before += p[id]
		if request.TopP < 1 && before-p[id] >= request.TopP {
			p[id] = 0
		}
	}
	rescale(p)
	return p
}

func TestEachSamplerDrawsFromItsDistribution(t *testing.T) {
	random, logits := rand.New(rand.NewPCG(1, 2)), make([]float32, 3*spanIDs+32)
	for i := range logits {
		logits[i] = float32(2 * random.NormFloat64())
	}
	top := byRank(distribution(logits, device.SampleRequest{Temperature: 1, TopP: 1}))
	seen := []device.Seen{
		{ID: int32(top[0]), Times: 3}, {ID: int32(top[1])}, {ID: int32(top[2]), Times: 1},
		{ID: int32(top[500]), Times: 1},
	}
	var plain []float64
	for i, c := range []struct {
		name string
		set  func(*device.SampleRequest)
	}{
		{"plain", func(*device.SampleRequest) {}},
		{"cold", func(p *device.SampleRequest) { p.Temperature = 0.6 }},
		{"hot", func(p *device.SampleRequest) { p.Temperature = 1.7 }},
		{"top_k", func(p *device.SampleRequest) { p.TopK = 40 }},
		{"top_k below the spans", func(p *device.SampleRequest) { p.TopK = 3 }},
		{"top_p", func(p *device.SampleRequest) { p.TopP = 0.8 }},
		{"min_p", func(p *device.SampleRequest) { p.MinP = 0.05 }},
		{"every filter", func(p *device.SampleRequest) {
			p.Temperature = 1.3
			p.MinP = 0.02
			p.TopK = 30
			p.TopP = 0.7
		}},
		{"allowed", func(p *device.SampleRequest) { p.Allowed = []int32{3, 300, 301, 799} }},
		{"banned", func(p *device.SampleRequest) { p.Banned = []int32{int32(top[0])} }},
		{"bias", func(p *device.SampleRequest) {
			p.Bias = []device.Bias{{ID: 5, Value: 6}, {ID: int32(top[0]), Value: -1}}
		}},
		{"repetition", func(p *device.SampleRequest) { p.Seen, p.RepetitionPenalty = seen, 1.3 }},
		{"presence", func(p *device.SampleRequest) { p.Seen, p.PresencePenalty = seen, 1 }},
		{"frequency", func(p *device.SampleRequest) { p.Seen, p.FrequencyPenalty = seen, 0.5 }},
	} {
		t.Run(c.name, func(t *testing.T) {
			request := device.SampleRequest{
				Given: -1, Temperature: 1, TopP: 1, RepetitionPenalty: 1, Report: device.Processed,
			}
			c.set(&request)
			want, counts := distribution(logits, request), make([]int, len(logits))
			s, k, key := new(sampler), kernel.Available()[0], sampling.RootKey(int64(i), nil)
			for n := range 20000 {
				request.Uniform = key.Uniform(n)
				d := s.draw(k, logits, &request)
				counts[d.Token]++
				if !(math.Abs(float64(d.Logprob)-math.Log(want[d.Token])) < 1e-5) {
					t.Fatalf("id %d has the log-prob %v, want %v", d.Token, d.Logprob, math.Log(want[d.Token]))
				}
			}
			if !chisquare.Fits(counts, want) {
				t.Error("the samples do not fit the distribution")
			}
			if i == 0 {
				plain = want
			} else if plain != nil && chisquare.Fits(counts, plain) {
				t.Error("the samples fit the plain distribution too, so the case shows nothing")
			}
		})
	}
}

func TestGreedyTakesTheLowestOfEqualIDs(t *testing.T) {
	logits := make([]float32, 2*spanIDs)
	logits[400], logits[17], logits[90] = 2, 2, 1
	d := new(sampler).draw(kernel.Available()[0], logits, &device.SampleRequest{
		Given: -1, TopP: 1, Top: 3, Uniform: 0.99,
	})
	if got := []int32{d.Token, d.Top[0].ID, d.Top[1].ID, d.Top[2].ID}; !slices.Equal(got, []int32{17, 17, 400, 90}) {
		t.Errorf("the token and its alternatives are %v", got)
	}
}

func TestEntropyVectors(t *testing.T) {
	type input struct {
		TopLogprobs [][]float32 `json:"top_logprobs"`
	}
	vectors.Run(t, "tree_entropy.json", func(t *testing.T, in input, want struct{ Entropy []float64 }) {
		for i, row := range in.TopLogprobs {
			// The other ids are nearly as likely as the last of the row, and must not count.
			logits := slices.Concat(slices.Repeat([]float32{slices.Min(row) - 0.01}, 300), row)
			d := new(sampler).draw(kernel.Available()[0], logits, &device.SampleRequest{
				Temperature: 1, EntropyTopK: len(row),
			})
			if !(math.Abs(float64(d.Entropy)-want.Entropy[i]) <= 1e-5) {
				t.Errorf("row %d has the entropy %v, want %v", i, d.Entropy, want.Entropy[i])
			}
		}
	})
}
