package advantage

import (
	"math"
	"reflect"
	"slices"
	"testing"

	"treepo/sampling"
	"treepo/tree"
)

// A toy is a model small enough to enumerate: 3 tokens, responses of 3, and a logit for each prefix and token.
// A prefix is numbered as in a heap, so that a token leads from p to 3p + 1 + token.
type toy struct {
	probabilities [13][3]float64
	rewards       [40]float64 // of the whole responses, 13 to 39
}

type toyGradient [13 * 3]float64

func newToy() *toy {
	m, key := new(toy), sampling.RootKey(1, nil)
	for p := range m.probabilities {
		sum := 0.0
		for token := range 3 {
			m.probabilities[p][token] = 0.05 + math.Pow(key.Child(p).Uniform(token), 2)
			sum += m.probabilities[p][token]
		}
		for token := range 3 {
			m.probabilities[p][token] /= sum
		}
	}
	for p := 13; p < len(m.rewards); p++ {
		m.rewards[p] = math.Round(key.Uniform(p))
	}
	return m
}

func prefixOf(tokens []int32) (p int) {
	for _, token := range tokens {
		p = 3*p + 1 + int(token)
	}
	return p
}

// add adds the gradient of a response's log-probs, each with a weight.
func (m *toy) add(g *toyGradient, tokens []int32, weights []float64, scale float64) {
	for t, token := range tokens {
		p := prefixOf(tokens[:t])
		g[3*p+int(token)] += scale * weights[t]
		for other, probability := range m.probabilities[p] {
			g[3*p+other] -= scale * weights[t] * probability
		}
	}
}

// exact returns the gradient of the expected reward.
func (m *toy) exact() (g toyGradient) {
	for i := range int32(27) {
		tokens, probability := []int32{i / 9, i / 3 % 3, i % 3}, 1.0
		for t, token := range tokens {
			probability *= m.probabilities[prefixOf(tokens[:t])][token]
		}
		m.add(&g, tokens, []float64{1, 1, 1}, probability*m.rewards[prefixOf(tokens)])
	}
	return g
}

// generate does the engine's part for branches that start together, after some tokens.
func (m *toy) generate(rows []tree.Branch, tokens []int32, done func(tree.Branch, []int32, tree.Segment)) {
	if len(tokens) == rows[0].End {
		var s tree.Segment
		for t := rows[0].Start; t < len(tokens); t++ {
			entropy, probabilities := 0.0, m.probabilities[prefixOf(tokens[:t])]
			for _, p := range probabilities {
				entropy -= p * math.Log(p)
			}
			s.TokenIDs = append(s.TokenIDs, tokens[t])
			s.Entropy = append(s.Entropy, float32(entropy))
			s.Logprobs = append(s.Logprobs, float32(math.Log(probabilities[tokens[t]])))
			s.Mask = append(s.Mask, 1)
			s.TextEnds = append(s.TextEnds, 0)
		}
		for _, b := range rows {
			done(b, tokens, s)
		}
		return
	}
	var parts [3][]tree.Branch
	for i, b := range rows {
		p, u, token := m.probabilities[prefixOf(tokens)], tree.Uniform(rows, i, len(tokens)), 0
		for ; token < 2 && u >= p[token]; token++ {
			u -= p[token]
		}
		parts[token] = append(parts[token], b)
	}
	for token, part := range parts {
		if part != nil {
			m.generate(part, append(slices.Clip(tokens), int32(token)), done)
		}
	}
}

func (m *toy) grow(t *testing.T, rule string, key sampling.Key) tree.Tree {
	o := tree.Plain(4, 3)
	o.Growth, o.MaxDepth, o.MaxTokenPerStep = rule, 3, 1
	o, err := o.Resolve(3, 0)
	if err != nil {
		t.Fatal(err)
	}
	paths := map[int][]int32{}
	grower := tree.New(o, 0, key)
	for queue := grower.Start(); len(queue) > 0; {
		first, n := queue[0], tree.Together(queue)
		m.generate(queue[:n], paths[first.Parent][:first.Start], func(b tree.Branch, all []int32, s tree.Segment) {
			paths[b.ID], queue = all, append(queue, grower.Finish(b.ID, s)...)
		})
		queue = queue[n:]
	}
	return grower.Tree()
}

// measure returns the slope of an estimator's mean gradient on the exact one, and how far it is
// from that multiple of it: in the logit where that is furthest, and in standard errors.
func (m *toy) measure(t *testing.T, trees []tree.Tree, o Options) (slope, distance float64) {
	var batch []Response
	for i, grown := range trees {
		for _, path := range grown.Trajectories {
			batch = append(batch, FromTree(i, grown, &path, m.rewards[prefixOf(path.TokenIDs)]))
		}
	}
	result, err := Estimate(batch, o)
	if err != nil {
		t.Fatal(err)
	}
	var mean, squares toyGradient
	n, advantages := float64(len(trees)), result.Advantages
	for _, grown := range trees {
		var g toyGradient
		for i, path := range grown.Trajectories {
			m.add(&g, path.TokenIDs, advantages[i], 0.25)
		}
		advantages = advantages[len(grown.Trajectories):]
		for i, value := range g {
			mean[i] += value / n
			squares[i] += value * value / n
		}
	}
	exact, length := m.exact(), 0.0
	for i, value := range exact {
		slope += value * mean[i]
		length += value * value
	}
	slope /= length
	for i := range exact {
		distance = max(distance, math.Abs(mean[i]-slope*exact[i])/math.Sqrt((squares[i]-mean[i]*mean[i])/n+1e-12))
	}
	return slope, distance
}

// The manual's table of exact gradients is this one.
func TestWhichRulesAndAdvantagesGiveTheExactGradient(t *testing.T) {
	m := newToy()
	for rule, exact := range map[string][]string{
		tree.Independent: {"reinforce_plus_plus", "rloo", "grpo"},
		tree.Split:       {"reinforce_plus_plus"},
		tree.TreePO:      {"reinforce_plus_plus"},
		tree.Entropy:     {},
	} {
		trees := make([]tree.Tree, 10000)
		for i := range trees {
			trees[i] = m.grow(t, rule, sampling.RootKey(int64(i), nil))
		}
		for _, estimator := range []string{"reinforce_plus_plus", "rloo", "grpo", "node", "fork"} {
			slope, distance := m.measure(t, trees, Options{Estimator: estimator, Gamma: 1, NodePrior: 1})
			if (distance < 4.5) != slices.Contains(exact, estimator) || slope < 0.4 {
				t.Errorf("%s with %s has the slope %.2f, and is %.1f standard errors off",
					rule, estimator, slope, distance)
			}
			if rule == tree.Independent && estimator == "rloo" && math.Abs(slope-1) > 0.05 {
				t.Errorf("the slope of leave-one-out is %.2f", slope)
			}
		}
	}
}

func TestNodeComparesATokenWithItsSiblings(t *testing.T) {
	// Node 0 has the leaves 1 and 2, and node 3 stands alone. The last token of leaf 2 is forced.
	batch := []Response{
		{Score: 1, Mask: []int32{1, 1, 1}, NodeIDs: []int{0, 1}, NodeLengths: []int{2, 1}},
		{Score: 0, Mask: []int32{1, 1, 1, 0}, NodeIDs: []int{0, 2}, NodeLengths: []int{2, 2}},
		{Score: -1, Mask: []int32{1}, NodeIDs: []int{3}, NodeLengths: []int{1}},
	}
	for prior, value := range map[float64]float64{0: 0.5, 2: 0.25} { // node 0's; the prompt's is 0
		got, err := Estimate(batch, Options{Estimator: "node", NodePrior: prior})
		want := [][]float64{{1, 1, 1 - value}, {0, 0, -value, 0}, {-1}}
		if err != nil || !reflect.DeepEqual(got.Advantages, want) {
			t.Errorf("the prior %v gives %v, %v", prior, got.Advantages, err)
		}
	}
	batch[0].NodeLengths = []int{2, 2}
	if _, err := Estimate(batch, Options{Estimator: "node"}); err == nil {
		t.Error("lengths that do not fit were taken")
	}
}
