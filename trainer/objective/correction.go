package objective

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"treepo/internal/sys/exact"
)

// A Correction corrects for tokens that another policy sampled, by importance sampling (IS) and
// rejection sampling (RS), as verl's rollout correction does. The zero value changes nothing.
type Correction struct {
	IS           string  // token, sequence, or "" for no weights
	Lower, Upper float64 // weights are truncated at Upper; if Lower is above 0, they are 0 outside the bounds
	Normalize    bool    // the weights get a mean of 1
	Rejections   []Rejection
}

// A Rejection keeps the tokens for which an estimate of KL lies within bounds.
type Rejection struct {
	Level        string // token, seq_sum, seq_mean or seq_max
	Estimator    string // k1, k2 or k3
	Lower, Upper float64
}

// ParseBounds reads a positive number, or two as lower_upper. lower is 0 if there is one.
func ParseBounds(text string) (lower, upper float64, err error) {
	first, last, both := strings.Cut(strings.TrimSpace(text), "_")
	upper, err = strconv.ParseFloat(first, 64)
	if both && err == nil {
		lower = upper
		upper, err = strconv.ParseFloat(last, 64)
	}
	if err != nil || !(upper > 0) || both && !(lower > 0 && lower <= upper) {
		return 0, 0, fmt.Errorf("%q is not a threshold; use a number above 0, or two in rising order such as 0.5_2",
			text)
	}
	return lower, upper, nil
}

// ParseRejections reads verl's rollout_rs and rollout_rs_threshold, which are lists with commas.
func ParseRejections(names, thresholds string) (all []Rejection, err error) {
	options, bounds := strings.Split(names, ","), strings.Split(thresholds, ",")
	if len(bounds) != 1 && len(bounds) != len(options) {
		return nil, fmt.Errorf("there are %d thresholds for %d rules; give one, or one each", len(bounds), len(options))
	}
	known := strings.Fields(`token_k1 token_k2 token_k3 seq_sum_k1 seq_sum_k2 seq_sum_k3
		seq_mean_k1 seq_mean_k2 seq_mean_k3 seq_max_k2 seq_max_k3`)
	for i, name := range options {
		name = strings.TrimSpace(name)
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("%q is not a rejection rule; use %s", name, strings.Join(known, ", "))
		}
		r := Rejection{Level: name[:len(name)-3], Estimator: name[len(name)-2:], Lower: math.Inf(-1)}
		lower, upper, err := ParseBounds(bounds[i%len(bounds)])
		switch {
		case err != nil:
			return nil, err
		case r.Estimator != "k1" && lower > 0:
			return nil, fmt.Errorf("%s has only an upper threshold; give one number", name)
		case r.Estimator != "k1":
			r.Upper = upper
		case lower > 0:
			r.Lower, r.Upper = exact.Log(lower), exact.Log(upper)
		case upper < 1:
			return nil, fmt.Errorf("%s would keep nothing under a threshold below 1; raise it", name)
		default:
			r.Lower, r.Upper = -exact.Log(upper), exact.Log(upper)
		}
		all = append(all, r)
	}
	return all, nil
}

// IsZero reports whether the correction changes nothing.
func (c Correction) IsZero() bool { return c.IS == "" && len(c.Rejections) == 0 }

// Weights returns each token's weight, or nil if there are none. A log-ratio is the corrected policy's
// log-prob minus the sampler's. There is a row for each response, and masks have 0 on forced tokens.
func (c Correction) Weights(logRatios [][]float64, masks [][]int32) [][]float64 {
	if c.IS == "" {
		return nil
	}
	weights := make([][]float64, len(masks))
	var sum, count float64
	for i, mask := range masks {
		weights[i] = make([]float64, len(mask))
		whole, tokens := reduce("seq_sum", logRatios[i], mask)
		for at, logRatio := range logRatios[i] {
			if mask[at] == 0 {
				continue
			}
			share := 1.0
			if c.IS == "sequence" {
				logRatio, share = whole, 1/tokens
			}
			weights[i][at] = c.bound(exact.Exp(clamp(logRatio, -logRatioLimit, logRatioLimit)))
			sum, count = sum+float64(share*weights[i][at]), count+share
		}
	}
	if mean := sum / count; c.Normalize && mean > 1e-8 {
		for _, row := range weights {
			for at := range row {
				row[at] /= mean
			}
		}
	}
	return weights
}

func (c Correction) bound(weight float64) float64 {
	if c.Lower > 0 && (weight < c.Lower || weight > c.Upper) {
		return 0
	}
	return min(weight, c.Upper)
}

// Keep returns a response's mask without the tokens that are rejected.
func (c Correction) Keep(logRatios []float64, mask []int32) []int32 {
	kept, estimates := slices.Clone(mask), make([]float64, len(mask))
	for _, r := range c.Rejections {
		for at, logRatio := range logRatios {
			estimates[at] = r.estimate(clamp(logRatio, -logRatioLimit, logRatioLimit))
		}
		whole, _ := reduce(r.Level, estimates, mask)
		for at, estimate := range estimates {
			if r.Level != "token" {
				estimate = whole
			}
			if estimate < r.Lower || estimate > r.Upper {
				kept[at] = 0
			}
		}
	}
	return kept
}

func (r Rejection) estimate(logRatio float64) float64 {
	switch r.Estimator {
	case "k1":
		return -logRatio
	case "k2":
		return float64(logRatio*logRatio) / 2
	}
	return exact.Exp(logRatio) - 1 - logRatio
}

// reduce returns the sum, the mean or the largest of the sampled tokens' values, and their number.
func reduce(level string, values []float64, mask []int32) (result, count float64) {
	for at, value := range values {
		switch {
		case mask[at] == 0:
			continue
		case level == "seq_max":
			result = max(result, value)
		default:
			result += value
		}
		count++
	}
	if level == "seq_mean" {
		result /= max(count, 1)
	}
	return result, count
}
