package objective

import "slices"

// Overlong is DAPO's penalty on responses that end near the length limit. The
// zero value costs nothing.
type Overlong struct {
	MaxLength int     // tokens
	Buffer    int     // the penalty grows over this many tokens before MaxLength
	Factor    float64 // the penalty at MaxLength
}

// Penalty returns what to subtract from the score of a response of this length, forced tokens included.
func (o Overlong) Penalty(tokens int) float64 {
	if o.Buffer < 1 {
		return 0
	}
	return o.Factor * float64(max(0, tokens-(o.MaxLength-o.Buffer))) / float64(o.Buffer)
}

// KeepGroup is the filter of DAPO's dynamic sampling. It takes a metric of each response, and
// keeps a group unless it has several responses whose metrics are all equal.
func KeepGroup(metrics []float64) bool {
	return len(metrics) == 1 || len(metrics) > 1 && slices.Min(metrics) != slices.Max(metrics)
}
