package dotted

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// maxText bounds what references may expand a text to, in bytes.
const maxText = 1 << 20

// reference matches ${key}, or \${key}, which stands for that text itself.
var reference = regexp.MustCompile(`\\?\$\{[^${}]+\}`)

// A Resolver replaces each ${key} in a value by that key's final value.
type Resolver struct {
	// Lookup returns a key's value as it was written.
	Lookup func(key string) (v Value, known bool)

	final map[string]Value
	open  map[string]bool
}

// Get returns the resolved value of a key that Lookup knows. An error's text follows the key's name.
func (r *Resolver) Get(key string) (Value, error) {
	if v, ok := r.final[key]; ok {
		return v, nil
	}
	if r.final == nil {
		r.final, r.open = make(map[string]Value), make(map[string]bool)
	}
	v, known := r.Lookup(key)
	switch {
	case !known:
		return nil, fmt.Errorf("refers to %s, which is not a key with a value; "+
			"name such a key, or write \\${ for a literal ${", Brief(key))
	case r.open[key]:
		return nil, fmt.Errorf("refers to %s, whose value depends on itself; give one of the keys a plain value",
			Brief(key))
	}
	r.open[key] = true
	defer delete(r.open, key)
	v, err := r.Expand(v)
	if err == nil {
		r.final[key] = v
	}
	return v, err
}

// follow returns the value of ${key}, or of OmegaConf's ${oc.select:key,default}.
func (r *Resolver) follow(reference string) (Value, error) {
	key, selects := strings.CutPrefix(reference[2:len(reference)-1], "oc.select:")
	if !selects {
		return r.Get(key)
	}
	key, fallback, _ := strings.Cut(key, ",")
	if _, known := r.Lookup(key); known {
		return r.Get(key)
	}
	return wordOrNull(cmp.Or(strings.TrimSpace(fallback), "null")), nil
}

// Expand returns the final form of a value that belongs to no key.
func (r *Resolver) Expand(v Value) (Value, error) { return r.expand(v, false) }

func (r *Resolver) expand(v Value, inList bool) (Value, error) {
	if items, ok := v.([]Value); ok {
		out := make([]Value, len(items))
		for i, item := range items {
			var err error
			out[i], err = r.expand(item, true)
			if err != nil {
				return nil, err
			}
		}
		return out, nil
	}
	text, _ := Text(v)
	first := reference.FindString(text)
	if first == "" {
		return v, nil
	}
	if first == text && first[0] == '$' && !inList {
		return r.follow(text)
	}
	var failure error
	size := len(text)
	text = reference.ReplaceAllStringFunc(text, func(match string) string {
		if literal, ok := strings.CutPrefix(match, `\`); ok {
			return literal
		}
		v, err := r.follow(match)
		part, isText := Text(v)
		size += len(part)
		if err == nil && !isText {
			err = fmt.Errorf("holds %s, which is %s; only a number or a text can be part of a value", match, Brief(v))
		} else if size > maxText {
			err = errors.New("grows too long from its references; use fewer")
		}
		failure = cmp.Or(failure, err)
		if failure != nil {
			return ""
		}
		return part
	})
	if _, ok := v.(Word); ok {
		return Word(text), failure
	}
	return text, failure
}

// escape keeps a [Resolver] from reading references into v's text.
func escape(v any) any {
	switch v := v.(type) {
	case string:
		return reference.ReplaceAllStringFunc(v, func(match string) string { return `\` + match })
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = escape(item)
		}
		return items
	}
	return v
}
