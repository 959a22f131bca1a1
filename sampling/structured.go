package sampling

import (
	"encoding/json"
	"reflect"
)

// StructuredOutputs constrain a response. Set one of the kinds; the zero value constrains nothing.
//
// The constraint masks the logits before all else, so every kind of log-prob is that of the constrained model.
// The response ends with EOS once it is whole.
type StructuredOutputs struct {
	JSON       json.RawMessage `json:"json,omitempty"` // a JSON Schema
	JSONObject bool            `json:"json_object,omitempty"`
	Regex      string          `json:"regex,omitempty"` // in RE2's syntax; it must match the whole response
	Choice     []string        `json:"choice,omitempty"`

	DisableAnyWhitespace        bool   `json:"disable_any_whitespace,omitempty"`
	DisableAdditionalProperties bool   `json:"disable_additional_properties,omitempty"`
	WhitespacePattern           string `json:"whitespace_pattern,omitempty"`

	// Only Go has these kinds. Tool calls and reasoning are made of them.
	Sequence []StructuredOutputs `json:"-"`
	AnyOf    []StructuredOutputs `json:"-"`
	Until    string              `json:"-"` // any text, to the end of this marker, whose first byte must not recur in it
	Repeat   bool                `json:"-"` // the kind may come any number of times, or never
}

// IsZero reports whether o, which may be nil, constrains nothing.
func (o *StructuredOutputs) IsZero() bool { return o == nil || reflect.ValueOf(*o).IsZero() }
