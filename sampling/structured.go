package sampling

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// StructuredOutputs ask for constrained decoding. Set one of the kinds; the zero value constrains nothing.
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

	// The grammars of tool calls and of reasoning are built from these kinds, which a trainer sends to its replicas.
	Sequence parts  `json:"sequence,omitempty"`
	AnyOf    parts  `json:"any_of,omitempty"`
	Until    string `json:"until,omitempty"`  // any text, up to and including this marker
	Repeat   bool   `json:"repeat,omitempty"` // the kind may come any number of times, or never
}

// parts decode themselves, since a schema among them may hold a null, which a request's other lists may not.
type parts []StructuredOutputs

func (p *parts) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode((*[]StructuredOutputs)(p))
}

// IsZero reports whether o, which may be nil, constrains nothing.
func (o *StructuredOutputs) IsZero() bool { return o == nil || reflect.ValueOf(*o).IsZero() }

// validate checks the markers of o and of its parts. The grammar's compiler checks all else.
func (o *StructuredOutputs) validate() error {
	const maxMarker = 64
	if o == nil {
		return nil
	}
	if m := o.Until; len(m) > maxMarker || m != "" && strings.Contains(m[1:], m[:1]) {
		return Invalid("structured_outputs", "has the until marker %.80q; "+
			"use one of at most %d bytes whose first byte does not recur in it", m, maxMarker)
	}
	for _, part := range slices.Concat(o.Sequence, o.AnyOf) {
		if err := part.validate(); err != nil {
			return err
		}
	}
	return nil
}
