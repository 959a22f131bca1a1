// Package dotted reads and writes settings under dotted keys, as Hydra does: YAML files, key=value arguments and ${key}
// interpolation. It binds them to tagged struct fields, and knows no key of its own.
package dotted

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Setting gives a key a value. The value is never a map: a map is flattened into a setting for each entry.
type Setting struct {
	Key   string
	Value Value
	Where string // "file line N", or "" for an argument
}

// Errorf returns an error that starts with the setting's place and key, so format should start with a verb.
func (s Setting) Errorf(format string, args ...any) error {
	where := ""
	if s.Where != "" {
		where = s.Where + ": "
	}
	key := s.Key
	if quoted := fmt.Sprintf("%.120q", key); key == "" || quoted != `"`+key+`"` {
		key = quoted
	}
	return fmt.Errorf("%s%s %w", where, key, fmt.Errorf(format, args...))
}

// A Value is nil for null, a [Word], a string that was in quotes, a []Value or a map[string]Value.
type Value = any

// A Word is a value written without quotes. Its key decides whether it is a number, a bool or text.
type Word string

// Text returns a word or a string as it was written.
func Text(v Value) (text string, ok bool) {
	if word, ok := v.(Word); ok {
		return string(word), true
	}
	text, ok = v.(string)
	return text, ok
}

func wordOrNull(text string) Value {
	if strings.EqualFold(text, "null") {
		return nil
	}
	return Word(text)
}

var numberForm = regexp.MustCompile(`^[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

// number returns an int64 if text is a whole number without a point, else a finite float64, else nil.
func number(text string) any {
	if !numberForm.MatchString(text) {
		return nil
	}
	text = strings.ReplaceAll(text, "_", "")
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n
	}
	if x, err := strconv.ParseFloat(text, 64); err == nil {
		return x
	}
	return nil
}

// Guess gives each word in v the type that it looks like, for a key that has none.
func Guess(v Value) any {
	switch v := v.(type) {
	case Word:
		if lower := strings.ToLower(string(v)); lower == "true" || lower == "false" {
			return lower == "true"
		}
		if n := number(string(v)); n != nil {
			return n
		}
		return string(v)
	case []Value:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = Guess(item)
		}
		return items
	case map[string]Value:
		entries := make(map[string]any, len(v))
		for key, item := range v {
			entries[key] = Guess(item)
		}
		return entries
	}
	return v
}

// Show prints a value, or a field's Go value, on one line and exactly.
func Show(value any) string {
	var parts []string
	switch v := reflect.ValueOf(value); v.Kind() {
	case reflect.Invalid:
		return "null"
	case reflect.Slice, reflect.Array:
		for _, item := range v.Seq2() {
			parts = append(parts, Show(item.Interface()))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case reflect.Map:
		entries := value.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			parts = append(parts, Show(key)+": "+Show(entries[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case reflect.Float64:
		return showFloat(v.Float())
	}
	if word, ok := value.(Word); ok && numberForm.MatchString(string(word)) {
		return string(word)
	}
	if text, ok := Text(value); ok && (!plainText.MatchString(text) || keyword.MatchString(text)) {
		return strconv.Quote(text) // YAML's escapes include Go's
	}
	return fmt.Sprint(value)
}

// Text that every YAML reader, of version 1.1 too, takes as text without quotes.
var (
	plainText = regexp.MustCompile(`^[A-Za-z_/][\w./@+-]*$`)
	keyword   = regexp.MustCompile(`^(?i:null|true|false|yes|no|on|off|y|n)$`)
)

// showFloat always writes a point, without which YAML 1.1 takes 1e-06 for text.
func showFloat(x float64) string {
	text := strconv.FormatFloat(x, 'g', -1, 64)
	if strings.Contains(text, ".") || math.IsNaN(x) || math.IsInf(x, 0) {
		return text
	}
	if digits, exponent, ok := strings.Cut(text, "e"); ok {
		return digits + ".0e" + exponent
	}
	return text + ".0"
}

// Brief is [Show], cut to a length that suits a message.
func Brief(value any) string {
	text := []rune(Show(value))
	if len(text) > 80 {
		return string(text[:80]) + "..."
	}
	return string(text)
}

// flatten appends s, or if it is a map its entries. An empty map is null.
func flatten(settings []Setting, s Setting) []Setting {
	entries, isMap := s.Value.(map[string]Value)
	if len(entries) == 0 {
		if isMap {
			s.Value = nil
		}
		return append(settings, s)
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		settings = flatten(settings, Setting{s.Key + "." + key, entries[key], s.Where})
	}
	return settings
}
