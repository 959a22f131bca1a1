// Package sampling says how tokens are drawn and when a response stops: the
// parameters, the random stream and the stop rule. It knows no model and no
// logits; the device applies the parameters where the logits are.
package sampling

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
)

// Params are the sampling options of a request. Start from [DefaultParams].
//
// They act in this order: masks and bias, penalties, temperature, min-p, top-k,
// top-p. The tags name and describe the request field, the flag and the YAML key.
type Params struct {
	Temperature       float64           `json:"temperature" help:"divides the logits; 0 takes the likeliest token"`
	TopK              int               `json:"top_k" help:"keep the k likeliest tokens; 0 and -1 keep all"`
	TopP              float64           `json:"top_p" help:"keep the fewest likeliest tokens whose probability reaches this"`
	MinP              float64           `json:"min_p" help:"drop tokens whose probability is below this share of the likeliest token's"`
	Seed              *int64            `json:"seed" help:"the same seed gives the same result, bit for bit; random if unset"`
	RepetitionPenalty float64           `json:"repetition_penalty" help:"divides the positive and multiplies the negative logits of tokens in the prompt or response"`
	PresencePenalty   float64           `json:"presence_penalty" help:"taken from the logit of each token in the response"`
	FrequencyPenalty  float64           `json:"frequency_penalty" help:"taken from a token's logit for each time it is in the response"`
	LogitBias         map[int32]float64 `json:"logit_bias" help:"added to the logits of these token ids"`
	AllowedTokenIDs   []int32           `json:"allowed_token_ids" help:"sample only these token ids"`
	BadWords          []string          `json:"bad_words" help:"never complete the tokens of these words"`
	MinTokens         int               `json:"min_tokens" help:"no EOS or stop ends a response before it has this many tokens"`
	Stop              Strings           `json:"stop" help:"texts that end a response"`
	StopTokenIDs      []int32           `json:"stop_token_ids" help:"token ids that end a response"`
	IgnoreEOS         bool              `json:"ignore_eos" help:"go on past the model's end-of-sequence ids"`
	IncludeStop       bool              `json:"include_stop_str_in_output" help:"keep the stop in the text"`
	SkipSpecialTokens bool              `json:"skip_special_tokens" help:"leave special tokens out of the text"`
	LogprobsMode      LogprobsMode      `json:"logprobs_mode" help:"which distribution log-probs report: raw, tempered or processed"`

	StructuredOutputs *StructuredOutputs `json:"structured_outputs,omitempty" help:"constrained decoding: the response must match one of json (a schema), json_object, regex and choice"`

	// KeepTags keeps the tags of reasoning and of tool calls in the text, even where they are special tokens.
	// Chats set it.
	KeepTags bool `json:"-"`
}

// DefaultParams samples from the model's own distribution.
func DefaultParams() Params {
	return Params{Temperature: 1, TopP: 1, RepetitionPenalty: 1, SkipSpecialTokens: true}
}

// Strings is a list that JSON may also give as one string.
type Strings []string

// UnmarshalJSON accepts a string, a list of strings or null.
func (s *Strings) UnmarshalJSON(data []byte) error {
	if len(data) > 0 && data[0] == '"' {
		*s = make(Strings, 1)
		return json.Unmarshal(data, &(*s)[0])
	}
	return json.Unmarshal(data, (*[]string)(s))
}

// LogprobsMode is the distribution that log-probs are taken from. The empty mode
// is the caller's default: [Raw] for completions, [Tempered] for trees.
type LogprobsMode string

// The modes. Ids that the tokenizer lacks are masked in all of them.
const (
	Raw       LogprobsMode = "raw"       // the model's own
	Tempered  LogprobsMode = "tempered"  // after temperature alone, as trainers compute them
	Processed LogprobsMode = "processed" // after every parameter: what the token was drawn from
)

// Resolve returns the mode that m names, in vLLM's spelling too, or fallback if m is empty.
func (m LogprobsMode) Resolve(fallback LogprobsMode) (LogprobsMode, error) {
	switch m {
	case "":
		return fallback, nil
	case Raw, "raw_logprobs":
		return Raw, nil
	case Tempered:
		return Tempered, nil
	case Processed, "processed_logprobs":
		return Processed, nil
	}
	return "", Invalid("logprobs_mode", "is %q; use raw, tempered or processed", string(m))
}

// A FieldError is a caller's mistake in one option.
type FieldError struct {
	Field   string // the option's name in a request
	Problem string // follows the name in a sentence, and gives the hint
}

func (e *FieldError) Error() string { return e.Field + " " + e.Problem }

// Invalid returns a [*FieldError] with a formatted problem.
func Invalid(field, format string, args ...any) error {
	return &FieldError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// These limits protect other requests, since the engine's one loop checks each token against the lists.
const (
	maxStops     = 256
	maxBadWords  = 4096
	maxTextBytes = 1024
)

// Validate returns a [*FieldError] for the first option out of range. known
// reports whether the model can produce an id.
func (p *Params) Validate(known func(id int32) bool) error {
	for _, r := range []struct {
		field         string
		value, lo, hi float64
		hint          string
	}{
		{"temperature", p.Temperature, 0, 1e6, "0 to 1000000"},
		{"top_k", float64(p.TopK), -1, math.Inf(1), "a positive count, or 0 or -1 for all tokens"},
		{"top_p", p.TopP, math.SmallestNonzeroFloat64, 1, "a value above 0 and at most 1"},
		{"min_p", p.MinP, 0, 1, "0 to 1"},
		{"repetition_penalty", p.RepetitionPenalty, 1e-6, 1e6, "0.000001 to 1000000; 1 is off"},
		{"presence_penalty", p.PresencePenalty, -2, 2, "-2 to 2"},
		{"frequency_penalty", p.FrequencyPenalty, -2, 2, "-2 to 2"},
		{"min_tokens", float64(p.MinTokens), 0, math.Inf(1), "0 or more"},
	} {
		if !(r.value >= r.lo && r.value <= r.hi) {
			return Invalid(r.field, "is %v; use %s", r.value, r.hint)
		}
	}
	for _, list := range []struct {
		field string
		texts []string
		most  int
	}{{"stop", p.Stop, maxStops}, {"bad_words", p.BadWords, maxBadWords}} {
		switch {
		case len(list.texts) > list.most:
			return Invalid(list.field, "has %d texts; use at most %d", len(list.texts), list.most)
		case slices.Contains(list.texts, ""):
			return Invalid(list.field, "holds an empty string; remove it")
		case slices.ContainsFunc(list.texts, func(s string) bool { return len(s) > maxTextBytes }):
			return Invalid(list.field, "holds a text of over %d bytes; shorten it", maxTextBytes)
		}
	}
	if len(p.StopTokenIDs) > maxBadWords {
		return Invalid("stop_token_ids", "has %d ids; use at most %d", len(p.StopTokenIDs), maxBadWords)
	}
	if _, err := p.LogprobsMode.Resolve(Raw); err != nil {
		return err
	}
	if p.IgnoreEOS && !p.StructuredOutputs.IsZero() {
		return Invalid("ignore_eos", "cannot be used with a constrained response, which ends with EOS; remove it")
	}
	return cmp.Or(p.StructuredOutputs.validate(), p.validateIDs(known))
}

func (p *Params) validateIDs(known func(id int32) bool) error {
	if p.AllowedTokenIDs != nil && len(p.AllowedTokenIDs) == 0 {
		return Invalid("allowed_token_ids", "is empty; list at least one id, or leave it out")
	}
	biased := slices.Sorted(maps.Keys(p.LogitBias))
	for _, id := range biased {
		if bias := p.LogitBias[id]; !(math.Abs(bias) <= 100) {
			return Invalid("logit_bias", "is %v for id %d; use -100 to 100", bias, id)
		}
	}
	return cmp.Or(CheckIDs("logit_bias", biased, known), CheckIDs("allowed_token_ids", p.AllowedTokenIDs, known),
		CheckIDs("stop_token_ids", p.StopTokenIDs, known))
}

// CheckIDs returns a [*FieldError] for field if it holds an id that is not known.
func CheckIDs(field string, ids []int32, known func(id int32) bool) error {
	for _, id := range ids {
		if !known(id) {
			return Invalid(field, "holds the id %d, which is not in the vocabulary; "+
				"use ids from this model's tokenizer", id)
		}
	}
	return nil
}
