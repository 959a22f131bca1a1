package template

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
	"github.com/tidwall/gjson"
)

// ParseJSON reads JSON as Python does: objects keep their order, and 1.0 is not 1.
func ParseJSON(data []byte) (jinja.Value, error) {
	if !json.Valid(data) {
		return jinja.None(), errors.New("not valid JSON")
	}
	return valueOf(gjson.Parse(strings.ToValidUTF8(string(data), "\uFFFD")), 0)
}

func valueOf(r gjson.Result, depth int) (jinja.Value, error) {
	switch r.Type {
	case gjson.Null:
		return jinja.None(), nil
	case gjson.True, gjson.False:
		return jinja.NewBool(r.Bool()), nil
	case gjson.String:
		return jinja.NewString(r.Str), nil
	case gjson.Number:
		if strings.ContainsAny(r.Raw, ".eE") {
			return jinja.NewFloat(r.Num), nil
		}
		n, err := strconv.ParseInt(r.Raw, 10, 64)
		if err != nil {
			return jinja.None(), fmt.Errorf("the integer %.40s does not fit 64 bits; send it as a string", r.Raw)
		}
		return jinja.NewInt(n), nil
	}
	if depth == maxDepth {
		return jinja.None(), fmt.Errorf("nested more than %d deep; flatten it", maxDepth)
	}
	container := jinja.NewList(nil)
	if r.IsObject() {
		container = jinja.NewDict()
	}
	for key, item := range r.ForEach {
		value, err := valueOf(item, depth+1)
		if err != nil {
			return value, err
		}
		if container.IsDict() {
			container.AsDict().Set(key.Str, value)
		} else {
			container.AsList().Append(value)
		}
	}
	return container, nil
}

// jsonWriter prints as Python's json.dumps does.
type jsonWriter struct {
	strings.Builder
	asciiOnly, sortKeys bool
	multiline           bool
	indent              string
	comma, colon        string
}

// toJSON is transformers' filter tojson(value, ensure_ascii, indent, separators, sort_keys).
func toJSON(a arguments) (jinja.Value, error) {
	w := jsonWriter{
		asciiOnly: a.get(1, "ensure_ascii").IsTruthy(),
		sortKeys:  a.get(4, "sort_keys").IsTruthy(),
		comma:     ", ",
		colon:     ": ",
	}
	switch indent := a.get(2, "indent"); {
	case indent.IsInt():
		w.multiline, w.comma, w.indent = true, ",", strings.Repeat(" ", int(max(indent.AsInt(), 0)))
	case indent.IsString():
		w.multiline, w.comma, w.indent = true, ",", indent.AsString()
	}
	if separators := a.get(3, "separators"); separators.IsList() {
		w.comma = separators.AsList().Get(0).AsString()
		w.colon = separators.AsList().Get(1).AsString()
	}
	err := w.value(a.get(0, ""), 0)
	return jinja.NewString(w.String()), err
}

func (w *jsonWriter) value(v jinja.Value, depth int) error {
	switch {
	case depth > maxDepth:
		return fmt.Errorf("tojson: the value is nested more than %d deep", maxDepth)
	case v.IsNone():
		w.WriteString("null")
	case v.IsBool():
		w.WriteString(strconv.FormatBool(v.AsBool()))
	case v.IsInt():
		w.WriteString(strconv.FormatInt(v.AsInt(), 10))
	case v.IsFloat():
		w.WriteString(formatFloat(v.AsFloat()))
	case v.IsString():
		w.quote(v.AsString())
	case v.IsList():
		items := v.AsList().Items
		return w.container("[]", len(items), depth, func(i int) error { return w.value(items[i], depth+1) })
	case v.IsDict():
		keys := v.AsDict().Keys
		if w.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		return w.container("{}", len(keys), depth, func(i int) error {
			w.quote(keys[i])
			w.WriteString(w.colon)
			return w.value(v.AsDict().Data[keys[i]], depth+1)
		})
	default:
		return errors.New("tojson: the value is undefined")
	}
	return nil
}

func (w *jsonWriter) container(brackets string, n, depth int, item func(i int) error) error {
	w.WriteByte(brackets[0])
	for i := range n {
		if i > 0 {
			w.WriteString(w.comma)
		}
		w.newline(depth + 1)
		if err := item(i); err != nil {
			return err
		}
	}
	if n > 0 {
		w.newline(depth)
	}
	return w.WriteByte(brackets[1])
}

func (w *jsonWriter) newline(depth int) {
	if w.multiline {
		w.WriteString("\n" + strings.Repeat(w.indent, depth))
	}
}

func (w *jsonWriter) quote(s string) {
	w.WriteByte('"')
	for _, r := range s {
		switch short := strings.IndexRune("\"\\\b\f\n\r\t", r); {
		case short >= 0:
			w.Write([]byte{'\\', `"\bfnrt`[short]})
		case r < ' ' || r > '~' && w.asciiOnly:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		default:
			w.WriteRune(r)
		}
	}
	w.WriteByte('"')
}

// formatFloat prints as Python does: the shortest digits, with a point or an exponent.
func formatFloat(f float64) string {
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case size != 0 && (size < 1e-4 || size >= 1e16):
		return strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}
