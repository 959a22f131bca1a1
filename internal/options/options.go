// Package options derives flags, YAML keys and request fields from the json and
// help tags of a struct, so that each option is defined once. It checks types
// only: ranges belong to the package that owns the struct.
//
// Setting an option replaces its value and never writes through a pointer, slice or map. So a request can be decoded
// over a shallow copy of the defaults without changing them.
package options

import (
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

// A Set is the options of one or more structs, in the order of their fields.
type Set []Option

// An Option is one tagged field.
type Option struct {
	Name  string // the request field and the YAML key
	Help  string
	value reflect.Value
}

// Flag returns the option's name on the command line, without the leading dashes.
func (o Option) Flag() string { return strings.ReplaceAll(o.Name, "_", "-") }

// IsZero reports whether the field has its type's zero value.
func (o Option) IsZero() bool { return o.value.IsZero() }

// Get returns the field's value.
func (o Option) Get() any { return o.value.Interface() }

// Type returns the field's type.
func (o Option) Type() reflect.Type { return o.value.Type() }

// Value prints the field's present value, and nothing for one that is unset or empty.
func (o Option) Value() string {
	switch o.value.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if o.value.IsNil() {
			return ""
		}
	}
	return fmt.Sprint(reflect.Indirect(o.value))
}

// Of returns the options of the structs that targets point to, those of
// embedded structs included. Setting an option sets its field; of two with one
// name, the first is set.
func Of(targets ...any) Set {
	var s Set
	for _, target := range targets {
		s = s.appendFields(reflect.ValueOf(target).Elem())
	}
	return s
}

func (s Set) appendFields(v reflect.Value) Set {
	for field, value := range v.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "" && field.Anonymous:
			s = s.appendFields(value)
		case name != "" && name != "-":
			s = append(s, Option{Name: name, Help: field.Tag.Get("help"), value: value})
		}
	}
	return s
}

func (s Set) find(name string) (Option, bool) {
	for _, o := range s {
		if o.Name == name {
			return o, true
		}
	}
	return Option{}, false
}

// Names returns the name of each option.
func (s Set) Names() []string {
	names := make([]string, len(s))
	for i, o := range s {
		names[i] = o.Name
	}
	return names
}

// hint says what to do about a name that is not in s.
func (s Set) hint(name string) string {
	if near := Suggest(name, s.Names()); near != "" {
		return fmt.Sprintf("did you mean %s?", near)
	}
	return "remove it"
}

// brief cuts a caller's text to a length that suits an error message.
func brief(text string) string {
	end := 60
	if len(text) <= end {
		return text
	}
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + "..."
}
