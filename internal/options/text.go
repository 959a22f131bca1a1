package options

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
)

// errType marks a value of the wrong kind. Any other error has its own message.
var errType = errors.New("wrong type")

// problem says why a value could not be read as a t, in words that follow the option's name. shown is the value.
func problem(shown string, t reflect.Type, err error) string {
	var mismatch *json.UnmarshalTypeError
	if errors.Is(err, errType) || errors.As(err, &mismatch) {
		return fmt.Sprintf("is %s; use %s", brief(shown), describe(t))
	}
	return "is wrong: " + err.Error()
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return describe(t.Elem())
	case reflect.Bool:
		return "true or false"
	case reflect.Int32:
		return "a token id"
	case reflect.Int, reflect.Int64:
		return "a whole number that fits in 64 bits"
	case reflect.Float64:
		return "a number"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list in which each item is " + describe(t.Elem())
	case reflect.Map:
		return "a map from " + describe(t.Key()) + " to " + describe(t.Elem())
	}
	return "an object"
}

// parse reads one value as a flag or a YAML scalar spells it.
func parse(text string, t reflect.Type) (reflect.Value, error) {
	p := reflect.New(t)
	v := p.Elem()
	if u, ok := p.Interface().(encoding.TextUnmarshaler); ok {
		return v, u.UnmarshalText([]byte(text))
	}
	word := strings.ToLower(strings.TrimSpace(text))
	switch t.Kind() {
	case reflect.Pointer:
		elem, err := parse(text, t.Elem())
		v.Set(elem.Addr())
		return v, err
	case reflect.String:
		v.SetString(text)
	case reflect.Bool:
		switch word {
		case "true", "yes", "on", "1":
			v.SetBool(true)
		case "false", "no", "off", "0":
		default:
			return v, errType
		}
	case reflect.Int, reflect.Int32, reflect.Int64:
		n, ok := wholeNumber(word)
		if !ok || v.OverflowInt(n) {
			return v, errType
		}
		v.SetInt(n)
	case reflect.Float64:
		x, err := strconv.ParseFloat(word, 64)
		if err != nil || math.IsNaN(x) || math.IsInf(x, 0) {
			return v, errType
		}
		v.SetFloat(x)
	case reflect.Slice, reflect.Map:
		return parseItems(text, t)
	case reflect.Struct:
		if !json.Valid([]byte(text)) {
			return v, errType
		}
		return decode([]byte(strings.TrimSpace(text)), t)
	default:
		return v, errType
	}
	return v, nil
}

// wholeNumber also takes 16.0 and 1e3, which scripts that compute their options send.
func wholeNumber(word string) (int64, bool) {
	if n, err := strconv.ParseInt(word, 10, 64); err == nil {
		return n, true
	}
	x, err := strconv.ParseFloat(word, 64)
	return int64(x), err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53
}

// parseItems reads "1,2" as a list and "1=0.5,2=-1" as a map, or either as JSON.
// A text is never split or read as JSON: it is a list of one.
func parseItems(text string, t reflect.Type) (reflect.Value, error) {
	items := []string{text}
	if t.Elem().Kind() != reflect.String {
		if strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{") {
			return decode([]byte(text), t)
		}
		items = strings.Split(text, ",")
	}
	v := empty(t)
	for _, item := range items {
		key, value := "", item
		if t.Kind() == reflect.Map {
			key, value, _ = strings.Cut(item, "=")
		}
		if err := add(v, key, value); err != nil {
			return v, err
		}
	}
	return v, nil
}

// empty returns a settable list or map that has no items and is not nil.
func empty(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	if t.Kind() == reflect.Map {
		v.Set(reflect.MakeMap(t))
	} else {
		v.Set(reflect.MakeSlice(t, 0, 0))
	}
	return v
}

// add appends value to a list, or stores it in a map under key.
func add(items reflect.Value, key, value string) error {
	elem, err := parse(value, items.Type().Elem())
	if err != nil {
		return err
	}
	if items.Kind() == reflect.Slice {
		items.Set(reflect.Append(items, elem))
		return nil
	}
	k, err := parse(key, items.Type().Key())
	if err == nil {
		items.SetMapIndex(k, elem)
	}
	return err
}
