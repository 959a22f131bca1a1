package dataset

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// A shape is the narrowest column type that holds a set of JSON values.
type shape struct {
	name   string // as a field
	kind   kind
	item   *shape   // of a list
	fields []*shape // of a struct, in the order in which they were met
}

type kind int

const (
	kindUnknown kind = iota // only nulls so far
	kindBool
	kindInt32
	kindInt64
	kindFloat32
	kindFloat64
	kindText // also holds values of any other kind, as JSON
	kindList
	kindStruct
)

// maxFields bounds a nested struct. One with more fields is really a map, and is stored as JSON text.
const maxFields = 256

// trajectoryShape returns the columns of a [trajectoryRow].
func trajectoryShape(scored bool) *shape {
	one := func(name string, k kind) *shape { return &shape{name: name, kind: k} }
	list := func(name string, k kind) *shape { return &shape{name: name, kind: kindList, item: &shape{kind: k}} }
	s := &shape{kind: kindStruct, fields: []*shape{
		one("format_version", kindInt32),
		one("prompt_index", kindInt64),
		one("seed", kindInt64),
		list("prompt_token_ids", kindInt32),
		list("node_ids", kindInt32),
		list("token_ids", kindInt32),
		list("logprobs", kindFloat32),
		list("response_mask", kindInt32),
		one("entropy", kindFloat32),
		one("text", kindText),
		one("finish_reason", kindText),
		one("forced_answer", kindBool),
		one("answer", kindText),
	}}
	if scored {
		s.fields = append(s.fields, one("reward", kindFloat64), list("node_values", kindFloat64))
	}
	return s
}

func (s *shape) field(name string) *shape {
	for _, f := range s.fields {
		if f.name == name {
			return f
		}
	}
	return nil
}

// widen makes s hold one more value, which is valid JSON.
func (s *shape) widen(value gjson.Result) {
	if value.Type == gjson.Null {
		return
	}
	switch k := kindFor(value.Raw); {
	case s.kind == kindUnknown || s.kind == k:
		s.kind = k
	case min(s.kind, k) == kindInt64 && max(s.kind, k) == kindFloat64:
		s.kind = kindFloat64
	default:
		s.kind = kindText
	}
	switch s.kind {
	case kindList:
		if s.item == nil {
			s.item = &shape{}
		}
		for _, item := range value.ForEach {
			s.item.widen(item)
		}
	case kindStruct:
		members, err := parseObject([]byte(value.Raw))
		if err != nil || len(members) > maxFields {
			s.kind = kindText
			return
		}
		s.widenFields(members)
		if len(s.fields) > maxFields {
			s.kind = kindText
		}
	}
}

// widenRows makes s hold each line of JSONL.
func (s *shape) widenRows(lines []byte) {
	for line := range bytes.Lines(lines) {
		s.widen(gjson.ParseBytes(line))
	}
}

func (s *shape) widenFields(members object) {
	for _, m := range members {
		f := s.field(m.name)
		if f == nil {
			f = &shape{name: m.name}
			s.fields = append(s.fields, f)
		}
		f.widen(gjson.ParseBytes(m.value))
	}
}

func kindFor(value string) kind {
	switch value[0] {
	case '{':
		return kindStruct
	case '[':
		return kindList
	case '"':
		return kindText
	case 't', 'f':
		return kindBool
	}
	if _, err := strconv.ParseInt(value, 10, 64); err == nil {
		return kindInt64
	}
	if _, err := strconv.ParseFloat(value, 64); err == nil && strings.ContainsAny(value, ".eE") {
		return kindFloat64
	}
	return kindText // a number too large for either keeps its digits
}
