package prime

import (
	"math"

	"treepo/internal/sys/exact"
)

// A LossType is one of the reward model's losses.
type LossType string

// The losses.
const (
	CrossEntropy LossType = "ce"
	DPO          LossType = "dpo"     // against the mean of the group's responses that have the opposite outcome
	BestOfNAcc   LossType = "bon_acc" // DPO, weighted by the chance to be the best of n by Acc
	BestOfNModel LossType = "bon_rm"  // likewise, by the reward model
)

// Loss is the loss of the implicit reward model. A mini-batch's loss is the mean of its responses' terms.
type Loss struct {
	Type LossType
	Beta float64
}

// Term returns a response's term, and its derivative in each of Q. group has each member's sum of
// Q from before the update, this response's among them; cross-entropy does not read it.
func (l Loss) Term(r Response, group []Member) (term, slope float64) {
	own := r.Sum()
	if l.Type == CrossEntropy {
		z := float64(l.Beta * own)
		return softplus(z) - float64(r.Acc*z), l.Beta * (sigmoid(z) - r.Acc)
	}
	sign := 1.0
	if r.Acc <= 0 {
		sign = -1
	}
	var rivals, total, below float64
	for _, m := range group {
		if sign*(r.Acc-m.Acc) > 0 {
			rivals, total = rivals+1, total+m.Sum
		}
		if l.Type == BestOfNAcc && m.Acc <= r.Acc || l.Type == BestOfNModel && m.Sum <= own {
			below++
		}
	}
	weight := 1.0
	n := float64(len(group))
	if l.Type != DPO {
		for weight = n; len(group) > 1; group = group[1:] {
			weight *= below / n
		}
	}
	z := float64(-sign * l.Beta * (own - total/max(rivals, 1)))
	return weight * softplus(z), -weight * sign * l.Beta * sigmoid(z)
}

func softplus(z float64) float64 { return max(z, 0) + exact.Log(1+exact.Exp(-math.Abs(z))) }

func sigmoid(z float64) float64 { return exact.Exp(-softplus(-z)) }
