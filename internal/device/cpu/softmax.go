package cpu

import (
	"math"
	"slices"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
	"treepo/internal/sys/exact"
)

// spanIDs is how many ids share a maximum and a sum. With those, a search or a
// draw passes over most of the vocabulary without reading it.
const spanIDs = 256

// A softmax is the distribution exp((logit - top) * scale) / total.
type softmax struct {
	logits        []float32
	top, scale    float32
	total, moment float64 // sums of the weights, and of each times its logarithm

	weights, spanTops, spanSums []float32
	candidates                  []candidate
}

func span(x []float32, i int) []float32 { return x[i*spanIDs : min(len(x), (i+1)*spanIDs)] }

// set computes the distribution, and reports whether there is one.
func (m *softmax) set(k *kernel.Set, logits []float32, scale float32) bool {
	spans := ceil(len(logits), spanIDs)
	m.logits, m.scale, m.total, m.moment = logits, scale, 0, 0
	m.weights = grown(m.weights, len(logits))
	m.spanTops = grown(m.spanTops, spans)
	m.spanSums = grown(m.spanSums, spans)
	for i := range spans {
		m.spanTops[i] = k.Max(span(logits, i))
	}
	m.top = k.Max(m.spanTops)
	for i := range spans {
		sum, moment := k.ExpSum(span(m.weights, i), span(logits, i), m.top, scale)
		m.spanSums[i] = sum
		m.total += float64(sum)
		m.moment += float64(moment)
	}
	return !math.IsNaN(m.total)
}

// logWeight returns the logarithm of an id's weight, even where the weight is too small to hold.
func (m *softmax) logWeight(id int32) float64 {
	return float64(float32((m.logits[id] - m.top) * m.scale))
}

// below returns the logit whose weight is exp(-depth).
func (m *softmax) below(depth float64) float32 {
	return float32(float64(m.top) - depth/float64(m.scale))
}

func (m *softmax) mass(candidates []candidate) float64 {
	sum := 0.0
	for _, c := range candidates {
		sum += float64(m.weights[c.id()])
	}
	return sum
}

// entropy is over all ids, or over the k likeliest, rescaled to sum to 1.
func (m *softmax) entropy(k int) float32 {
	total, moment := m.total, m.moment
	if k > 0 {
		total, moment = 0, 0
		for _, c := range m.likeliest(k) {
			if w := float64(m.weights[c.id()]); w > 0 {
				total += w
				moment += float64(w * m.logWeight(c.id()))
			}
		}
	}
	return float32(exact.Log(total) - moment/total)
}

func (m *softmax) rank(id int32) int32 {
	rank, own := int32(1), m.logits[id]
	for i, top := range m.spanTops {
		if top <= own {
			continue
		}
		for _, v := range span(m.logits, i) {
			if v > own {
				rank++
			}
		}
	}
	return rank
}

// invert returns the id at which the cumulative probability passes u.
func (m *softmax) invert(u float64) int32 {
	i, left := locate(m.spanSums, float64(u*m.total))
	id, _ := locate(span(m.weights, i), left)
	return int32(i*spanIDs + id)
}

// locate returns the weight in which a distance ends, and how far into it. Should
// rounding carry it past the end, that is the last weight above zero.
func locate(weights []float32, distance float64) (index int, into float64) {
	for i, w := range weights {
		if w > 0 {
			index, into = i, distance
			distance -= float64(w)
			if distance < 0 {
				break
			}
		}
	}
	return index, into
}

// describe sets the log-probs of d's token and of the n likeliest ids, among those kept.
func (m *softmax) describe(d *device.SampleResult, n int, kept cutoff) {
	logMass := exact.Log(kept.mass)
	logprob := func(id int32) float32 {
		if newCandidate(m.logits[id], id) < kept.least {
			return device.MinLogprob
		}
		return float32(max(device.MinLogprob, m.logWeight(id)-logMass))
	}
	d.Logprob = logprob(d.Token)
	if n == 0 {
		return
	}
	top := m.likeliest(n)
	slices.Sort(top)
	slices.Reverse(top)
	for i, c := range top {
		d.Top[i] = device.Alternative{ID: c.id(), Logprob: logprob(c.id())}
	}
	d.Tops = int32(len(top))
}

// likeliest returns the k likeliest ids that are not masked, in no order.
func (m *softmax) likeliest(k int) []candidate {
	return heaviest(m.collect(m.floorOfLikeliest(k)), float64(k), nil)
}

// floorOfLikeliest returns a logit that the k likeliest all reach: the k-th largest of the spans' maxima.
func (m *softmax) floorOfLikeliest(k int) float32 {
	if k > len(m.spanTops) {
		return minusInfinity()
	}
	m.candidates = m.candidates[:0]
	for i, top := range m.spanTops {
		m.candidates = append(m.candidates, newCandidate(top, int32(i)))
	}
	return m.spanTops[slices.Min(heaviest(m.candidates, float64(k), nil)).id()]
}

// collect returns the ids that reach floor and are not masked, valid until the next search.
func (m *softmax) collect(floor float32) []candidate {
	floor = max(floor, -math.MaxFloat32)
	found := m.candidates[:0]
	for i, top := range m.spanTops {
		if top < floor {
			continue
		}
		for j, v := range span(m.logits, i) {
			if v >= floor {
				found = append(found, newCandidate(v, int32(i*spanIDs+j)))
			}
		}
	}
	m.candidates = found
	return found
}
