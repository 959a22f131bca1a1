package dotted

import (
	"cmp"
	"encoding"
	"fmt"
	"math"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"treepo/internal/options"
)

// A Field is a struct field that a key sets. Its tags are:
//
//	key      its name below its parent's; may be dotted
//	default  its value when unset, as an argument spells it
//	unset    with no default, the number that stands for null
//	empty    "unset" if an empty text, as a shell variable may leave, stands for null too
//	in       an interval such as (0,1] or [1,) that each number lies in
//	oneof    the allowed texts, separated by spaces
//	path     "true" if a leading ~/ means the home folder
type Field struct {
	Key   string
	Tag   reflect.StructTag
	value reflect.Value
}

// Fields returns the fields with a key tag in the struct that target points to, depth first.
func Fields(target any) []Field { return appendFields(nil, "", reflect.ValueOf(target).Elem()) }

func appendFields(fields []Field, prefix string, v reflect.Value) []Field {
	for field, value := range v.Fields() {
		switch key := field.Tag.Get("key"); {
		case key == "":
		case value.Kind() == reflect.Struct:
			fields = appendFields(fields, prefix+key+".", value)
		default:
			fields = append(fields, Field{prefix + key, field.Tag, value})
		}
	}
	return fields
}

// Default returns the default as it is written, references included.
func (f Field) Default() Value {
	text, ok := f.Tag.Lookup("default")
	if !ok {
		return nil
	}
	v, err := parseValue(text)
	if err != nil {
		panic(fmt.Sprintf("the default of %s %v", f.Key, err))
	}
	return v
}

// Blank returns a field like f that belongs to no struct.
func (f Field) Blank() Field { return Field{f.Key, f.Tag, reflect.New(f.value.Type()).Elem()} }

// IsMap reports whether the field holds all the keys below its own. Its type is map[string]any.
func (f Field) IsMap() bool { return f.value.Kind() == reflect.Map }

// Put stores v in a map field, under a key that may be dotted.
func (f Field) Put(key string, v Value) {
	if f.value.IsNil() {
		f.value.Set(reflect.MakeMap(f.value.Type()))
	}
	entries := f.value.Interface().(map[string]any)
	path := strings.Split(key, ".")
	for _, name := range path[:len(path)-1] {
		if _, ok := entries[name].(map[string]any); !ok {
			entries[name] = map[string]any{}
		}
		entries = entries[name].(map[string]any)
	}
	entries[path[len(path)-1]] = Guess(v)
}

// Set stores a resolved value and checks it. An error's text follows the key's name, as in "is 0; use ...".
func (f Field) Set(v Value) error {
	if text, isText := Text(v); v == nil || isText && text == "" && f.Tag.Get("empty") == "unset" {
		f.value.SetZero()
		if unset := f.Tag.Get("unset"); unset != "" {
			f.parse(f.value, Word(unset))
		}
		return nil
	}
	// Where 0 stands for null internally, a user who writes 0 gets the range error.
	if !f.parse(f.value, v) || !f.allows(f.value) && (f.Tag.Get("unset") == "0" || !f.isUnset()) {
		return fmt.Errorf("is %s; use %s", Brief(Guess(v)), f.Allowed())
	}
	return nil
}

// Check is [Field.Set]'s check, for a value that was assigned directly.
func (f Field) Check() error {
	if !f.isUnset() && !f.allows(f.value) {
		return fmt.Errorf("is %s; use %s", Brief(f.Get()), f.Allowed())
	}
	return nil
}

func (f Field) isUnset() bool {
	if unset := f.Tag.Get("unset"); unset != "" {
		return fmt.Sprint(f.value) == unset
	}
	// A default that follows an unset key leaves an empty text.
	text, hasDefault := f.Tag.Lookup("default")
	return f.value.IsZero() && (!hasDefault || strings.HasPrefix(text, "${") && f.Tag.Get("path") != "")
}

// Get returns the field's value, or nil if it is unset.
func (f Field) Get() any {
	if f.isUnset() {
		return nil
	}
	// Prefer the type's own spelling, such as 2GiB, unless that rounds the value.
	if s, ok := f.value.Interface().(fmt.Stringer); ok {
		again := reflect.New(f.value.Type()).Elem()
		if f.value.IsZero() || !f.parse(again, s.String()) || !again.Equal(f.value) {
			return f.value.Int()
		}
		return s.String()
	}
	return reflect.Indirect(f.value).Interface()
}

// Settings returns the field as [FormatYAML] takes it.
func (f Field) Settings() []Setting { return flatten(nil, Setting{Key: f.Key, Value: f.Get()}) }

func (f Field) parse(into reflect.Value, v Value) bool {
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return f.parse(into.Elem(), v)
	case reflect.Slice, reflect.Array:
		return f.parseList(into, v)
	}
	text, ok := Text(v)
	if u, own := into.Addr().Interface().(encoding.TextUnmarshaler); own {
		return ok && u.UnmarshalText([]byte(text)) == nil
	}
	n, whole := number(text).(int64)
	x, isFloat := number(text).(float64)
	switch into.Kind() {
	case reflect.String:
		if home, err := os.UserHomeDir(); err == nil && f.Tag.Get("path") != "" && strings.HasPrefix(text, "~/") {
			text = home + text[1:]
		}
		into.SetString(text)
		return ok
	case reflect.Bool:
		at := slices.Index([]string{"true", "yes", "on", "1", "false", "no", "off", "0"}, strings.ToLower(text))
		into.SetBool(at < 4)
		return at >= 0
	case reflect.Int, reflect.Int64:
		if isFloat && x == math.Trunc(x) && math.Abs(x) < 1<<53 {
			n, whole = int64(x), true
		}
		into.SetInt(n)
		return whole && !into.OverflowInt(n)
	case reflect.Float64:
		into.SetFloat(x + float64(n)) // one of them is 0
		return whole || isFloat
	}
	return false
}

// parseList takes a single value for a list of one, and an empty text for a list of none.
func (f Field) parseList(into reflect.Value, v Value) bool {
	items, ok := v.([]Value)
	if !ok && v != "" {
		items = []Value{v}
	}
	if into.Kind() == reflect.Slice {
		into.SetZero()
		into.Grow(len(items))
		into.SetLen(len(items))
	}
	for i, item := range items {
		if i >= into.Len() || !f.parse(into.Index(i), item) {
			return false
		}
	}
	return len(items) == into.Len()
}

func (f Field) allows(v reflect.Value) bool {
	var x float64
	switch v.Kind() {
	case reflect.String:
		choices := strings.Fields(f.Tag.Get("oneof"))
		return len(choices) == 0 || slices.Contains(choices, v.String())
	case reflect.Array:
		return f.allows(v.Index(0)) && f.allows(v.Index(1))
	case reflect.Int, reflect.Int64:
		x = float64(v.Int())
	case reflect.Float64:
		x = v.Float()
	default:
		return true
	}
	lo, hi, _ := strings.Cut(cmp.Or(f.Tag.Get("in"), "(,)"), ",")
	least, _ := strconv.ParseFloat(cmp.Or(lo[1:], "-inf"), 64)
	most, _ := strconv.ParseFloat(cmp.Or(hi[:len(hi)-1], "inf"), 64)
	return (x > least || x == least && lo[0] == '[') && (x < most || x == most && strings.HasSuffix(hi, "]"))
}

// Allowed says in words which values the field takes.
func (f Field) Allowed() string {
	t := f.value.Type()
	if t.Kind() == reflect.Pointer {
		return Field{value: reflect.Zero(t.Elem())}.Allowed() + ", or null"
	}
	words := map[reflect.Kind]string{
		reflect.Bool: "true or false", reflect.Float64: "a number",
		reflect.Int: "a whole number", reflect.Int64: "a whole number", reflect.Array: "a list of two numbers",
		reflect.String: "a text", reflect.Slice: "a text or a list of texts", reflect.Map: "a map",
	}[t.Kind()]
	if t.Implements(reflect.TypeFor[fmt.Stringer]()) {
		return "a size such as 512MiB"
	}
	if choices := strings.Fields(f.Tag.Get("oneof")); len(choices) > 0 {
		return options.Or(choices)
	}
	if lo, hi, ok := strings.Cut(f.Tag.Get("in"), ","); ok {
		words += map[byte]string{'[': " of at least ", '(': " above "}[lo[0]] + lo[1:]
		if last := len(hi) - 1; last > 0 {
			words += map[byte]string{']': " and at most ", ')': " and below "}[hi[last]] + hi[:last]
		}
	}
	if f.Tag.Get("unset") != "" {
		words += ", or null"
	}
	return words
}
