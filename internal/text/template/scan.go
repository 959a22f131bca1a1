package template

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// tag is a statement, or an expression to print. Plain text becomes a printed string.
type tag struct {
	statement bool
	terms     []term
	line      int
}

// term is one token, or a bracket with the terms that it encloses.
type term struct {
	text  string
	inner []term
}

const opening, closing = "([{", ")]}"

var (
	tagStart = regexp.MustCompile(`\{([{%#])([-+]?)`)
	token    = regexp.MustCompile(
		`^(?s:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+\.\d+(?:[eE][-+]?\d+)?|\w+|[=!<>]=|\*\*|//|.)`)
)

// scan cuts source into tags, and applies Jinja's white-space control with
// trim_blocks and lstrip_blocks. The engine's own would reach across adjacent tags.
func scan(source string) ([]tag, error) {
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	s := scanner{source: source, rest: source}
	var tags []tag
	for {
		text, kind := s.text()
		if text != "" {
			tags = append(tags, tag{terms: []term{{text: quote(text)}}})
		}
		if kind == "" {
			return tags, nil
		}
		t := tag{statement: kind == "%", line: 1 + strings.Count(s.done(), "\n")}
		var err error
		t.terms, err = s.tagBody(kind)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", t.line, err)
		}
		if len(t.terms) > 0 {
			tags = append(tags, t)
		}
	}
}

type scanner struct{ source, rest string }

func (s *scanner) done() string { return s.source[:len(s.source)-len(s.rest)] }

// text reads up to and including the start of the next tag, whose kind is "{", "%" or "#".
func (s *scanner) text() (text, kind string) {
	at := tagStart.FindStringSubmatchIndex(s.rest)
	if at == nil {
		return s.rest, ""
	}
	opensLine := s.done() == "" || strings.HasSuffix(s.done(), "\n")
	text, kind = s.rest[:at[0]], s.rest[at[2]:at[3]]
	sign := s.rest[at[4]:at[5]]
	s.rest = s.rest[at[1]:]

	lastLine := strings.LastIndexByte(text, '\n') + 1
	indented := (lastLine > 0 || opensLine) && strings.TrimFunc(text[lastLine:], IsSpace) == ""
	switch {
	case sign == "-":
		text = strings.TrimRightFunc(text, IsSpace)
	case sign == "" && kind != "{" && indented:
		text = text[:lastLine]
	}
	return text, kind
}

// tagBody reads through the end of a tag. A comment has no terms.
func (s *scanner) tagBody(kind string) (terms []term, err error) {
	end := strings.ReplaceAll(kind, "{", "}") + "}"
	if kind != "#" {
		terms, err = s.terms(0, end, "-"+end, "+"+end)
		if err != nil {
			return nil, err
		}
	}
	before, rest, ok := strings.Cut(s.rest, end)
	switch {
	case !ok:
		return nil, fmt.Errorf("%s is missing", end)
	case strings.HasSuffix(before, "-"):
		rest = strings.TrimLeftFunc(rest, IsSpace)
	case !strings.HasSuffix(before, "+") && kind != "{":
		rest = strings.TrimPrefix(rest, "\n")
	}
	s.rest = rest
	return terms, nil
}

// terms reads up to one of ends, and leaves that unread.
func (s *scanner) terms(depth int, ends ...string) (terms []term, err error) {
	for {
		s.rest = strings.TrimLeftFunc(s.rest, IsSpace)
		if slices.ContainsFunc(ends, func(end string) bool { return strings.HasPrefix(s.rest, end) }) {
			return terms, nil
		}
		if s.rest == "" || depth > maxDepth {
			return nil, fmt.Errorf("%s is missing", ends[0])
		}
		t := term{text: token.FindString(s.rest)}
		s.rest = s.rest[len(t.text):]
		if i := strings.Index(opening, t.text); i >= 0 {
			t.inner, err = s.terms(depth+1, closing[i:i+1])
			if err != nil {
				return nil, err
			}
			s.rest = s.rest[1:]
		} else if len(t.text) > 1 && strings.ContainsAny(t.text[:1], `'"`) {
			t.text = quote(unescape(t.text[1 : len(t.text)-1]))
		}
		terms = append(terms, t)
	}
}

// unescape reads the inside of a Python string. The engine knows few of its escapes.
func unescape(s string) string {
	var out strings.Builder
	for {
		before, escape, found := strings.Cut(s, `\`)
		out.WriteString(before)
		if !found {
			return out.String()
		}
		r, _, rest, err := strconv.UnquoteChar(s[len(before):], '"')
		switch {
		case err == nil:
			out.WriteRune(r)
			s = rest
		case escape[0] == '\n':
			s = escape[1:]
		case escape[0] == '\'':
			s = escape
		default:
			out.WriteByte('\\')
			s = escape
		}
	}
}

// quote writes s as a string that the engine reads back unchanged.
func quote(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(s) + `"`
}
