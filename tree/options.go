package tree

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"treepo/sampling"
)

// Options say how a tree grows. Start from [DefaultOptions]. Where the default
// is -1, that value means unset. The tags name and describe the request field,
// the flag and the YAML key.
type Options struct {
	MaxWidth        int `json:"max_width" help:"trajectories in each tree"`
	FixedStepWidth  int `json:"fixed_step_width" help:"branches from a path at each step"`
	MaxTokenPerStep int `json:"max_token_per_step" help:"tokens in a segment"`
	MaxDepth        int `json:"max_depth" help:"most segments in a trajectory"`
	MaxTokens       int `json:"max_tokens" help:"most tokens in a trajectory; -1 takes depth x step, or what the context leaves if less"`

	RandomFirstDivMin       int     `json:"random_first_div_min" help:"fewest branches from the prompt when their number is drawn; -1 takes the step width"`
	RandomFirstDivMax       int     `json:"random_first_div_max" help:"draw the number of branches from the prompt, up to this; -1 does not draw"`
	DivergenceBudgetControl string  `json:"divergence_budget_control" help:"by_fixed_div keeps the step width; by_random_div_XtoY draws it anew each time"`
	DivergencePolicy        string  `json:"divergence_policy" help:"how live paths share a round's branches: fixed_avg, or a weighting such as logprob_weighted_div"`
	LogprobDivTemperature   float64 `json:"logprob_div_temperature" help:"divides the scores of a weighted divergence policy"`

	FallbackTrajPolicy string `json:"fallback_traj_policy" help:"which finished paths a fallback forks: finished_first, finished_first_strict, longer_first, random_all, soft_boxed_and_eos or boxed_ge_window_K"`
	FallbackPolicy     string `json:"fallback_policy" help:"where it forks them: random, min_logprob_token, block, inverse_block, from_start or no_fallback"`
	MaxFallbackWindow  int    `json:"max_fallback_window" help:"fork among only this many of a path's last nodes; -1 allows all"`

	AnswerDetector     string `json:"answer_detector" help:"what counts as an answer: boxed, answer_tags or none"`
	BoxedEOSPolicy     string `json:"boxed_eos_policy" help:"boxed_as_eos ends a path that has an answer; boxed_and_eos_first waits for EOS or a stop"`
	RepetitionESPolicy string `json:"repetition_es_policy" help:"rank of repetition among the reasons to end a path: least_prioritized, most_prioritized or disabled"`

	ForceAnswerRemainingToken int    `json:"force_answer_remaining_token" help:"force an answer when this many tokens are left; 0 is off, -1 takes a quarter of the budget, up to 256"`
	AnswerStartTag            string `json:"answer_start_tag" help:"the text that is forced"`

	EntropyTopK int `json:"entropy_top_k" help:"take each token's entropy over the k likeliest ids; 0 takes all"`
}

const (
	unset      = -1
	widthLimit = 1 << 16
)

// Values of the options that choose among a few rules. Those of branching and
// of fallback stand beside their rules.
const (
	detectBoxed = "boxed"
	detectTags  = "answer_tags"
	detectNone  = "none"

	answerEnds      = "boxed_as_eos"
	answerAwaitsEOS = "boxed_and_eos_first"

	repetitionLast  = "least_prioritized"
	repetitionFirst = "most_prioritized"
	repetitionOff   = "disabled"
)

// DefaultOptions returns the options of a request that sets none.
func DefaultOptions() Options {
	return Options{
		MaxWidth:                  8,
		FixedStepWidth:            2,
		MaxTokenPerStep:           512,
		MaxDepth:                  6,
		MaxTokens:                 unset,
		RandomFirstDivMin:         unset,
		RandomFirstDivMax:         unset,
		DivergenceBudgetControl:   fixedStep,
		DivergencePolicy:          evenSplit,
		LogprobDivTemperature:     1,
		FallbackTrajPolicy:        finishedFirst,
		FallbackPolicy:            forkAtRandom,
		MaxFallbackWindow:         unset,
		AnswerDetector:            detectBoxed,
		BoxedEOSPolicy:            answerEnds,
		RepetitionESPolicy:        repetitionLast,
		ForceAnswerRemainingToken: unset,
		AnswerStartTag:            "\n\nIn conclusion, the final answer is",
	}
}

// Plain returns the options for n independent samples: a tree of depth one, whose
// paths end only on EOS, a stop or length. A maxTokens of -1 takes what the
// context leaves.
func Plain(n, maxTokens int) Options {
	o := DefaultOptions()
	o.MaxWidth, o.MaxTokens = n, maxTokens
	o.MaxDepth, o.MaxTokenPerStep = 1, math.MaxInt
	o.AnswerDetector, o.RepetitionESPolicy = detectNone, repetitionOff
	o.ForceAnswerRemainingToken, o.AnswerStartTag = 0, ""
	return o
}

// Budget returns the most tokens that a path can have, under resolved options.
func (o Options) Budget() int { return min(o.MaxTokens, o.gridTokens()) }

// gridTokens is depth x step, or the largest int if that overflows.
func (o Options) gridTokens() int {
	if o.MaxDepth > math.MaxInt/o.MaxTokenPerStep {
		return math.MaxInt
	}
	return o.MaxDepth * o.MaxTokenPerStep
}

// Resolve returns o with its derived defaults filled in, or a
// [*sampling.FieldError]. room is the number of tokens that the context leaves
// after the prompt, and tagTokens the number in AnswerStartTag.
func (o Options) Resolve(room, tagTokens int) (Options, error) {
	if err := cmp.Or(o.checkNumbers(), o.checkFirstRound(), o.checkPolicies()); err != nil {
		return Options{}, err
	}
	switch {
	case room < 1:
		return Options{}, sampling.Invalid("prompt", "fills the model's context, and leaves no room for a response; "+
			"shorten it")
	case o.MaxTokens == unset:
		o.MaxTokens = min(o.gridTokens(), room)
	case o.Budget() > room:
		return Options{}, sampling.Invalid("max_tokens",
			"is %d, but the context leaves %d tokens after the prompt; lower it, or shorten the prompt",
			o.MaxTokens, room)
	}
	if o.RandomFirstDivMax != unset && o.RandomFirstDivMin == unset {
		o.RandomFirstDivMin = min(o.FixedStepWidth, o.RandomFirstDivMax)
	}
	if o.ForceAnswerRemainingToken == unset {
		o.ForceAnswerRemainingToken = min(256, o.Budget()/4)
		if o.AnswerDetector == detectNone || o.checkForcing(tagTokens) != nil {
			o.ForceAnswerRemainingToken = 0
		}
	}
	if err := o.checkForcing(tagTokens); err != nil {
		return Options{}, err
	}
	return o, nil
}

func (o Options) checkNumbers() error {
	if o.MaxWidth < 1 || o.MaxWidth > widthLimit {
		return sampling.Invalid("max_width", "is %d; use 1 to %d", o.MaxWidth, widthLimit)
	}
	for _, n := range []struct {
		field        string
		value, least int
		optional     bool
	}{
		{"fixed_step_width", o.FixedStepWidth, 1, false},
		{"max_token_per_step", o.MaxTokenPerStep, 1, false},
		{"max_depth", o.MaxDepth, 1, false},
		{"max_tokens", o.MaxTokens, 1, true},
		{"random_first_div_min", o.RandomFirstDivMin, 1, true},
		{"random_first_div_max", o.RandomFirstDivMax, 1, true},
		{"max_fallback_window", o.MaxFallbackWindow, 1, true},
		{"force_answer_remaining_token", o.ForceAnswerRemainingToken, 0, true},
		{"entropy_top_k", o.EntropyTopK, 0, false},
	} {
		switch {
		case n.value >= n.least:
		case !n.optional:
			return sampling.Invalid(n.field, "is %d; use %d or more", n.value, n.least)
		case n.value != unset:
			return sampling.Invalid(n.field, "is %d; use %d or more, or leave it out", n.value, n.least)
		}
	}
	if t := o.LogprobDivTemperature; !(t > 0) || math.IsInf(t, 1) {
		return sampling.Invalid("logprob_div_temperature", "is %v; use a finite number above 0", t)
	}
	return nil
}

func (o Options) checkFirstRound() error {
	switch lo, hi := o.RandomFirstDivMin, o.RandomFirstDivMax; {
	case lo != unset && hi == unset:
		return sampling.Invalid("random_first_div_min", "has no effect alone; set random_first_div_max too")
	case lo > hi:
		return sampling.Invalid("random_first_div_min", "is %d, above random_first_div_max=%d; lower it", lo, hi)
	}
	return nil
}

func (o Options) checkPolicies() error {
	_, _, ranged := parseStepRange(o.DivergenceBudgetControl)
	if !ranged && o.DivergenceBudgetControl != fixedStep {
		return sampling.Invalid("divergence_budget_control",
			"is %q; use %s, or %sXtoY with 1 <= X < Y, such as %[3]s1to3",
			o.DivergenceBudgetControl, fixedStep, randomStepPrefix)
	}
	candidates := []string{finishedFirst, finishedFirstStrict, longerFirst, randomAll, endedWell}
	if _, ok := parseLongAnswers(o.FallbackTrajPolicy); !ok && !slices.Contains(candidates, o.FallbackTrajPolicy) {
		return sampling.Invalid("fallback_traj_policy",
			"is %q; use %s, or %sK with K >= 1, such as %[3]s2",
			o.FallbackTrajPolicy, strings.Join(candidates, ", "), longAnswersPrefix)
	}
	return cmp.Or(
		oneOf("divergence_policy", o.DivergencePolicy, evenSplit, lowPathSum, highPathSum, lowPathMean, highPathMean,
			lowNodeMean, highNodeMean),
		oneOf("fallback_policy", o.FallbackPolicy, forkAtRandom, forkAtLowestToken, forkAtUnlikelyNode,
			forkAtLikelyNode, forkAtPrompt, fillFromPrompt),
		oneOf("answer_detector", o.AnswerDetector, detectBoxed, detectTags, detectNone),
		oneOf("boxed_eos_policy", o.BoxedEOSPolicy, answerEnds, answerAwaitsEOS),
		oneOf("repetition_es_policy", o.RepetitionESPolicy, repetitionLast, repetitionFirst, repetitionOff),
	)
}

// checkForcing makes sure that a forced path has a sampled token on either side of its tag.
func (o Options) checkForcing(tagTokens int) error {
	const field = "force_answer_remaining_token"
	switch remaining := o.ForceAnswerRemainingToken; {
	case remaining == 0:
	case o.AnswerStartTag == "" || tagTokens < 1:
		return sampling.Invalid("answer_start_tag", "is empty; give the text to force, or set %s to 0", field)
	case remaining <= tagTokens:
		return sampling.Invalid(field, "is %d, which leaves no token after the %d of answer_start_tag; "+
			"raise it, or set it to 0", remaining, tagTokens)
	case remaining >= o.Budget():
		return sampling.Invalid(field, "is %d, but a path has only %d tokens; lower it, or set it to 0",
			remaining, o.Budget())
	}
	return nil
}

func oneOf(field, value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	last := len(allowed) - 1
	return sampling.Invalid(field, "is %q; use %s or %s", value, strings.Join(allowed[:last], ", "), allowed[last])
}

// parseStepRange reads X and Y from by_random_div_XtoY.
func parseStepRange(control string) (lo, hi int, ok bool) {
	bounds, ok := strings.CutPrefix(control, randomStepPrefix)
	x, y, _ := strings.Cut(bounds, "to")
	lo, hi = parseCount(x), parseCount(y)
	return lo, hi, ok && 1 <= lo && lo < hi
}

// parseLongAnswers reads K from boxed_ge_window_K.
func parseLongAnswers(policy string) (segments int, ok bool) {
	k, ok := strings.CutPrefix(policy, longAnswersPrefix)
	segments = parseCount(k)
	return segments, ok && segments >= 1
}

// parseCount returns 0 for anything but digits that fit an int.
func parseCount(digits string) int {
	n, err := strconv.ParseUint(digits, 10, strconv.IntSize-1)
	if err != nil {
		return 0
	}
	return int(n)
}
