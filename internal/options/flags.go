package options

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/spf13/pflag"

	"treepo/sampling"
)

// AddFlags defines a flag for each option, whose default is the field's present value.
func (s Set) AddFlags(flags *pflag.FlagSet) {
	for _, o := range s {
		f := flags.VarPF(&flagValue{field: o.value}, o.Flag(), "", o.Help)
		if f.Value.Type() == "bool" {
			f.NoOptDefVal = "true"
		}
	}
}

// SetText sets an option as its flag would; repeats of a list add up. A mistake is a [*sampling.FieldError].
func (s Set) SetText(name, text string) error {
	o, ok := s.find(name)
	if !ok {
		return sampling.Invalid(brief(name), "is not a known option; %s", s.hint(name))
	}
	if err := (&flagValue{field: o.value, given: true}).Set(text); err != nil {
		return sampling.Invalid(name, "%s", strings.TrimPrefix(err.Error(), "it "))
	}
	return nil
}

// A flagValue is a field as pflag sees it. Repeats of a list's or a map's flag add up.
type flagValue struct {
	field reflect.Value
	given bool
}

func (f *flagValue) Set(text string) error {
	t := f.field.Type()
	v, err := parse(text, t)
	if err != nil {
		return errors.New("it " + problem(fmt.Sprintf("%q", text), t, err))
	}
	switch {
	case f.given && t.Kind() == reflect.Slice:
		f.field.Set(reflect.AppendSlice(f.field, v))
	case f.given && t.Kind() == reflect.Map:
		for key, value := range v.Seq2() {
			f.field.SetMapIndex(key, value)
		}
	default:
		f.field.Set(v)
	}
	f.given = true
	return nil
}

// String is empty for a zero value, which keeps it out of the help text.
func (f *flagValue) String() string {
	if f.field.IsZero() {
		return ""
	}
	return fmt.Sprint(reflect.Indirect(f.field))
}

func (f *flagValue) Type() string {
	t := f.field.Type()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch t.Kind() {
	case reflect.Bool:
		return "bool"
	case reflect.Int, reflect.Int32, reflect.Int64:
		if t.Name() == "Bytes" {
			return "size"
		}
		return "int"
	case reflect.Float64:
		return "float"
	case reflect.Map:
		return "id=float,..."
	case reflect.Slice:
		if t.Elem().Kind() == reflect.String {
			return "text"
		}
		return "id,..."
	}
	return "string"
}
