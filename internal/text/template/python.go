package template

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// arguments are those of a call. A filter's or a method's subject comes first.
type arguments struct {
	positional []jinja.Value
	named      map[string]jinja.Value
}

// get returns an undefined value for an argument that is not given.
func (a arguments) get(position int, name string) jinja.Value {
	if position < len(a.positional) {
		return a.positional[position]
	}
	return a.named[name]
}

func (a arguments) subject() jinja.Value { return a.positional[0] }

type function func(arguments) (jinja.Value, error)

// functions returns what rewritten templates call, for one rendering.
func functions() map[string]function {
	depth, lists := 0, grownLists{}
	return map[string]function{
		"enter": func(arguments) (jinja.Value, error) {
			depth++
			if depth > maxDepth {
				return jinja.Undefined(), fmt.Errorf("macros call each other more than %d deep", maxDepth)
			}
			return jinja.Undefined(), nil
		},
		"leave": func(arguments) (jinja.Value, error) {
			depth--
			return jinja.Undefined(), nil
		},
		"refuse": func(a arguments) (jinja.Value, error) {
			return jinja.Undefined(), fmt.Errorf("%s is not supported", str(a.positional[len(a.positional)-1]))
		},
		"iterable": func(a arguments) (jinja.Value, error) {
			v := a.subject()
			return jinja.NewBool(v.IsList() || v.IsDict() || v.IsString() || v.IsUndefined()), nil
		},
		"add":    lists.add,
		"concat": concat,
		"string": concat,
		"tojson": toJSON,
		"list":   func(a arguments) (jinja.Value, error) { return jinja.NewList(items(a.subject())), nil },
		"first":  end(func(int) int { return 0 }),
		"last":   end(func(n int) int { return n - 1 }),
		"trim": func(a arguments) (jinja.Value, error) {
			a.positional[0] = jinja.NewString(str(a.subject()))
			return strip(strings.TrimFunc)(a)
		},
		"strip":      strip(strings.TrimFunc),
		"lstrip":     strip(strings.TrimLeftFunc),
		"rstrip":     strip(strings.TrimRightFunc),
		"startswith": hasAffix(strings.HasPrefix),
		"endswith":   hasAffix(strings.HasSuffix),
		"split":      split,
		"find":       find,
	}
}

// IsSpace is Python's str.isspace, which counts four more controls than Unicode does.
func IsSpace(r rune) bool { return unicode.IsSpace(r) || 0x1C <= r && r <= 0x1F }

// grownLists holds, by its first item, each list that + has made, with its spare capacity. Jinja's sandbox has no
// append, so templates build a list by adding to it in a loop, which must not copy it each time.
type grownLists map[*jinja.Value][]jinja.Value

func (g grownLists) join(head, tail []jinja.Value) jinja.Value {
	if len(head) > 0 {
		if grown := g[&head[0]]; len(grown) == len(head) {
			delete(g, &head[0])
			head = grown
		} else {
			head = slices.Clone(head)
		}
	} else {
		head = nil
	}
	joined := append(head, tail...) //nolint:gocritic // head's spare capacity is no other list's
	if len(joined) > 0 {
		g[&joined[0]] = joined
	}
	return jinja.NewList(slices.Clip(joined))
}

func (g grownLists) add(a arguments) (jinja.Value, error) {
	total := a.subject()
	for _, v := range a.positional[1:] {
		switch {
		case total.IsString() && v.IsString():
			total = jinja.NewString(total.AsString() + v.AsString())
		case total.IsList() && v.IsList():
			total = g.join(total.AsList().Items, v.AsList().Items)
		case total.IsInt() && v.IsInt():
			total = jinja.NewInt(total.AsInt() + v.AsInt())
		case total.IsNumber() && v.IsNumber():
			total = jinja.NewFloat(float(total) + float(v))
		default:
			return total, fmt.Errorf("cannot add %s to %s", describe(v), describe(total))
		}
	}
	return total, nil
}

func float(v jinja.Value) float64 {
	if v.IsInt() {
		return float64(v.AsInt())
	}
	return v.AsFloat()
}

func describe(v jinja.Value) string {
	if v.IsUndefined() {
		return "a missing value"
	}
	return fmt.Sprintf("%.40s", repr(v, 0))
}

func concat(a arguments) (jinja.Value, error) {
	var out strings.Builder
	for _, v := range a.positional {
		out.WriteString(str(v))
	}
	return jinja.NewString(out.String()), nil
}

// items returns what a loop over v visits.
func items(v jinja.Value) (all []jinja.Value) {
	switch {
	case v.IsUndefined():
		return nil
	case v.IsString():
		return stringValues(strings.Split(v.AsString(), ""))
	case v.IsDict():
		return stringValues(v.AsDict().Keys)
	}
	return slices.Clone(v.AsList().Items)
}

func stringValues(texts []string) []jinja.Value {
	values := make([]jinja.Value, len(texts))
	for i, text := range texts {
		values[i] = jinja.NewString(text)
	}
	return values
}

func end(position func(n int) int) function {
	return func(a arguments) (jinja.Value, error) {
		all := items(a.subject())
		if len(all) == 0 {
			return jinja.Undefined(), nil
		}
		return all[position(len(all))], nil
	}
}

func strip(trim func(string, func(rune) bool) string) function {
	return func(a arguments) (jinja.Value, error) {
		unwanted := IsSpace
		if chars := a.get(1, "chars"); chars.IsString() {
			unwanted = func(r rune) bool { return strings.ContainsRune(chars.AsString(), r) }
		}
		return jinja.NewString(trim(a.subject().AsString(), unwanted)), nil
	}
}

func hasAffix(has func(s, affix string) bool) function {
	return func(a arguments) (jinja.Value, error) {
		if len(a.positional) != 2 {
			return jinja.Undefined(), errors.New("startswith and endswith are supported with one argument")
		}
		affixes := a.positional[1:]
		if affixes[0].IsList() {
			affixes = affixes[0].AsList().Items
		}
		matches := func(affix jinja.Value) bool { return has(a.subject().AsString(), affix.AsString()) }
		return jinja.NewBool(slices.ContainsFunc(affixes, matches)), nil
	}
}

func split(a arguments) (jinja.Value, error) {
	s, separator, n := a.subject().AsString(), a.get(1, "sep"), -1
	if limit := a.get(2, "maxsplit"); limit.IsInt() && limit.AsInt() >= 0 {
		n = int(limit.AsInt()) + 1
	}
	switch {
	case separator.IsString():
		return jinja.NewList(stringValues(strings.SplitN(s, separator.AsString(), n))), nil
	case n < 0:
		return jinja.NewList(stringValues(strings.FieldsFunc(s, IsSpace))), nil
	}
	return jinja.Undefined(), errors.New("split with a limit and no separator is not supported")
}

// find counts characters, as slices do.
func find(a arguments) (jinja.Value, error) {
	if len(a.positional) != 2 {
		return jinja.Undefined(), errors.New("find is supported with one argument")
	}
	before, _, found := strings.Cut(a.subject().AsString(), a.positional[1].AsString())
	if !found {
		return jinja.NewInt(-1), nil
	}
	return jinja.NewInt(int64(utf8.RuneCountInString(before))), nil
}

// str is Python's str.
func str(v jinja.Value) string {
	switch {
	case v.IsUndefined():
		return ""
	case v.IsString():
		return v.AsString()
	}
	return repr(v, 0)
}

// repr is Python's repr.
func repr(v jinja.Value, depth int) string {
	var parts []string
	switch {
	case depth > maxDepth:
		return "..."
	case v.IsString():
		return reprString(v.AsString())
	case v.IsFloat():
		return formatFloat(v.AsFloat())
	case v.IsList():
		for _, item := range v.AsList().Items {
			parts = append(parts, repr(item, depth+1))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case v.IsDict():
		for _, key := range v.AsDict().Keys {
			parts = append(parts, reprString(key)+": "+repr(v.AsDict().Data[key], depth+1))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case v.IsCallable():
		return "<function>"
	}
	return v.String()
}

func reprString(s string) string {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	out := []byte{byte(mark)}
	for _, r := range s {
		switch {
		case r == mark || r == '\\':
			out = append(out, '\\', byte(r))
		case unicode.IsPrint(r):
			out = utf8.AppendRune(out, r)
		case r <= 0xFF && !strings.ContainsRune("\t\n\r", r):
			out = fmt.Appendf(out, `\x%02x`, r)
		default:
			out = append(out, strings.Trim(strconv.QuoteRuneToASCII(r), "'")...)
		}
	}
	return string(append(out, byte(mark)))
}
