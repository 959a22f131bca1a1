package dotted

import (
	"errors"
	"strings"
	"unicode/utf8"
)

// maxDepth bounds the nesting of lists and maps.
const maxDepth = 32

// ParseArgument reads key=value, with or without a leading + or ++.
func ParseArgument(argument string) ([]Setting, error) {
	key, text, _ := strings.Cut(argument, "=")
	s := Setting{Key: strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(key), "+"), "+")}
	if !utf8.ValidString(argument) {
		return nil, s.Errorf("is not valid UTF-8; type it again")
	}
	var err error
	s.Value, err = parseValue(text)
	if err != nil {
		return nil, s.Errorf("is %s, which %w; if it is text, quote it twice, as in key=\"'text'\"",
			Brief(text), err)
	}
	return flatten(nil, s), nil
}

func parseValue(text string) (Value, error) {
	p := parser{rest: strings.Trim(text, " ")}
	switch n := len(p.rest); {
	case n == 0:
		return "", nil
	case !strings.ContainsAny(p.rest[:1], `[{'"`):
		return wordOrNull(p.rest), nil
	}
	v, err := p.value(0)
	if err == nil && p.rest != "" {
		err = errors.New("has more text after its closing bracket or quote")
	}
	return v, err
}

type parser struct{ rest string }

// take consumes token, and white space on both sides of it, if it comes next.
func (p *parser) take(token string) bool {
	rest, ok := strings.CutPrefix(strings.TrimSpace(p.rest), token)
	p.rest = strings.TrimSpace(rest)
	return ok
}

func (p *parser) value(depth int) (Value, error) {
	switch {
	case depth > maxDepth:
		return nil, errors.New("is nested too deeply")
	case p.take("["):
		items := []Value{}
		err := p.each("]", func() error {
			item, err := p.value(depth + 1)
			items = append(items, item)
			return err
		})
		return items, err
	case p.take("{"):
		entries := map[string]Value{}
		err := p.each("}", func() error {
			key, err := p.scalar(":,]}")
			name, ok := Text(key)
			if err != nil || !ok || !p.take(":") {
				return errors.New("is not a map such as {a:1,b:x}")
			}
			entries[name], err = p.value(depth + 1)
			return err
		})
		return entries, err
	}
	return p.scalar(",]}")
}

// each reads comma-separated items, up to and including end.
func (p *parser) each(end string, item func() error) error {
	for !p.take(end) {
		if p.rest != "" {
			if err := item(); err != nil {
				return err
			}
		}
		if !p.take(",") && !strings.HasPrefix(p.rest, end) {
			return errors.New("lacks a comma or its closing " + end)
		}
	}
	return nil
}

// scalar reads quoted text, or a word up to one of the bytes in stops.
func (p *parser) scalar(stops string) (Value, error) {
	if strings.HasPrefix(p.rest, "'") || strings.HasPrefix(p.rest, `"`) {
		return p.quoted()
	}
	end, inReference := 0, false
	for ; end < len(p.rest) && (inReference || strings.IndexByte(stops, p.rest[end]) < 0); end++ {
		inReference = strings.HasPrefix(p.rest[end:], "${") || inReference && p.rest[end] != '}'
	}
	word := strings.TrimSpace(p.rest[:end])
	p.rest = p.rest[end:]
	if word == "" {
		return nil, errors.New("has an empty item")
	}
	return wordOrNull(word), nil
}

// quoted knows one escape: a backslash before its own quote.
func (p *parser) quoted() (Value, error) {
	quote := p.rest[:1]
	for end := 1; end < len(p.rest); end++ {
		if p.rest[end] == quote[0] && p.rest[end-1] != '\\' {
			text := strings.ReplaceAll(p.rest[1:end], `\`+quote, quote)
			p.rest = p.rest[end+1:]
			return text, nil
		}
	}
	return nil, errors.New("lacks its closing quote")
}
