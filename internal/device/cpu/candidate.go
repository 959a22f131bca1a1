package cpu

import "math"

// A candidate is an id and its logit, packed so that the likelier compares greater,
// and of two equally likely the lower id.
type candidate uint64

func newCandidate(logit float32, id int32) candidate {
	bits := math.Float32bits(logit)
	bits ^= uint32(int32(bits)>>31) | 1<<31
	return candidate(bits)<<32 | candidate(^uint32(id))
}

func (c candidate) id() int32 { return int32(^uint32(c)) }

// heaviest returns the fewest greatest candidates whose weights reach a positive
// target, or all if they fall short. With nil weights each counts 1. It is a
// quickselect: it reorders the candidates, in linear time, and does not sort them.
func heaviest(all []candidate, target float64, weights []float32) []candidate {
	lo, hi := 0, len(all) // all[:lo] are in, and all[hi:] are out
	for hi-lo > 1 {
		part := all[lo:hi]
		a, b, c := part[0], part[len(part)/2], part[len(part)-1]
		pivot := max(min(a, b), min(max(a, b), c)) // the median
		if len(part) == 2 {
			pivot = max(a, b)
		}
		n, sum := 0, 0.0
		for i, c := range part {
			if c < pivot {
				continue
			}
			part[i], part[n] = part[n], c
			n++
			if weights == nil {
				sum++
			} else {
				sum += float64(weights[c.id()])
			}
		}
		if sum >= target {
			hi = lo + n
		} else {
			lo, target = lo+n, target-sum
		}
	}
	return all[:hi]
}
