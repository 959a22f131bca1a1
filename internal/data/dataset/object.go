package dataset

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/sys/plainjson"
)

// An object is a JSON object that keeps its order, and its values' spelling.
type object []member

type member struct {
	name  string
	value json.RawMessage
}

// parseObject splits valid JSON into its members. It refuses a value that is no object, or that repeats a name.
func parseObject(data []byte) (o object, _ error) {
	whole, seen := gjson.ParseBytes(data), map[string]bool{}
	if !whole.IsObject() {
		return nil, fmt.Errorf("%.40s is not a JSON object", data)
	}
	for name, value := range whole.ForEach {
		if seen[name.Str] {
			return nil, fmt.Errorf("the name %q occurs twice; remove or rename one", name.Str)
		}
		seen[name.Str], o = true, append(o, member{name.Str, []byte(value.Raw)})
	}
	return o, nil
}

func (o object) index(name string) int {
	return slices.IndexFunc(o, func(m member) bool { return m.name == name })
}

// find is index with a fallback to a name in another letter case.
func (o object) find(name string) int {
	if i := o.index(name); i >= 0 {
		return i
	}
	return slices.IndexFunc(o, func(m member) bool { return strings.EqualFold(m.name, name) })
}

func (o object) appendJSON(out []byte) []byte {
	out = append(out, '{')
	for i, m := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, plainjson.Quote(m.name)...), ':'), m.value...)
	}
	return append(out, '}')
}

func isNull(value []byte) bool { return len(value) == 0 || value[0] == 'n' }

// kindOf names the type of a JSON value, for an error message.
func kindOf(value []byte) string {
	switch value[0] {
	case '{':
		return "an object"
	case '[':
		return "a list"
	case 'n', 't', 'f':
		return string(value)
	}
	return "a number"
}
