package objective

import "fmt"

// Weights returns, for each response of a mini-batch, the weight in the loss of
// each of its sampled tokens. masks has a row for each response, with 0 on forced
// tokens. mode is verl's loss_agg_mode, and length the fixed divisor of
// seq-mean-token-sum-norm.
//
// Pass the whole mini-batch: micro-batches then add up, however they are cut.
func Weights(mode string, masks [][]int32, length float64) ([]float64, error) {
	counts := make([]float64, len(masks))
	var tokens, responses float64
	for i, row := range masks {
		for _, mask := range row {
			if mask != 0 {
				counts[i]++
			}
		}
		tokens += counts[i]
		responses += min(counts[i], 1)
	}
	divisor, known := map[string]float64{
		"token-mean": tokens, "token-sum": 1, "seq-mean-token-sum": responses, "seq-mean-token-mean": responses,
		"seq-mean-token-sum-norm": responses * length,
	}[mode]
	if !known {
		return nil, fmt.Errorf("%q is not a loss aggregation; "+
			"use token-mean, token-sum, seq-mean-token-sum, seq-mean-token-mean or seq-mean-token-sum-norm", mode)
	} else if mode == "seq-mean-token-sum-norm" && !(length > 0) {
		return nil, fmt.Errorf("%s divides by a length of %v; give one above 0", mode, length)
	}
	weights := make([]float64, len(masks))
	for i, count := range counts {
		if count > 0 && mode == "seq-mean-token-mean" {
			weights[i] = 1 / (divisor * count)
		} else if count > 0 {
			weights[i] = 1 / divisor
		}
	}
	return weights, nil
}
