// Package prime has the formulas of PRIME, in which a second language model learns from right
// and wrong answers to reward each token. Its advantage is in package advantage. It knows no
// model, and gives the same bits on every CPU.
package prime

import "math"

// A Response is what the implicit reward model made of a trajectory.
type Response struct {
	Q   []float64 // at each sampled token, the reward model's log-prob minus its reference's
	Acc float64   // how right the answer is, from 0 to 1
}

// Sum returns the sum of Q.
func (r Response) Sum() float64 { return sum(r.Q) }

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// Process says how log-ratios become process rewards.
type Process struct {
	Beta      float64
	Lambda    float64 // above 0, each token's reward includes the later tokens' with this discount
	UseTruth  bool    // with Lambda above 0, the last token makes the rewards add up to Acc
	Whole     bool    // give the sum to the last token, which otherwise gets nothing
	BatchNorm bool    // scale the batch so that no suffix sum is above 1 in size
}

// Rewards returns the process reward of each sampled token of a whole batch.
func (p Process) Rewards(batch []Response) [][]float64 {
	rows, largest := make([][]float64, len(batch)), 0.0
	for i, r := range batch {
		rows[i] = p.pay(r)
		suffix := 0.0
		for t := len(rows[i]) - 1; t >= 0; t-- {
			suffix += rows[i][t]
			largest = max(largest, math.Abs(suffix))
		}
	}
	for _, row := range rows {
		for t := 0; p.BatchNorm && t < len(row); t++ {
			row[t] /= largest + 1e-6
		}
	}
	return rows
}

func (p Process) pay(r Response) []float64 {
	paid, last := make([]float64, len(r.Q)), len(r.Q)-1
	if last < 0 {
		return paid
	}
	for t, q := range r.Q {
		paid[t] = p.Beta * q
	}
	if p.Lambda != 0 && p.UseTruth {
		paid[last] = r.Acc - sum(paid[:last])
	}
	for t := last - 1; t >= 0; t-- {
		paid[t] += float64(p.Lambda * paid[t+1])
	}
	total := sum(paid)
	paid[last] = 0
	if p.Whole {
		clear(paid)
		paid[last] = total
	}
	return paid
}
