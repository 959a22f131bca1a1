package toolcall

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"treepo/internal/sys/plainjson"
)

// literalToJSON converts a text that is JSON or a Python literal. Templates print values with Python's str,
// so models write True, None and ['a', 'b'].
func literalToJSON(text string) (literal string, ok bool) {
	text = strings.Trim(text, space)
	if json.Valid([]byte(text)) {
		return text, true
	}
	r := pythonReader{cursor: cursor{text: text, last: true}}
	ok = r.value(0) && r.atEnd() && json.Valid(r.out)
	return string(r.out), ok
}

// A pythonReader writes as JSON the constants, numbers, strings, lists, tuples and dicts that it reads.
type pythonReader struct {
	cursor
	out []byte
}

const maxLiteralDepth = 200 // as in Python's own parser

func (r *pythonReader) value(depth int) bool {
	r.skip(space)
	defer r.skip(space)
	switch {
	case depth > maxLiteralDepth:
		return false
	case r.eat("["):
		return r.items("]", depth)
	case r.eat("("):
		return r.items(")", depth)
	case r.eat("{"):
		return r.items("}", depth)
	case r.sees("'", `"`):
		return r.quoted()
	}
	word := r.until(",:)]}" + space)
	switch lower := strings.ToLower(word); lower {
	case "true", "false", "null":
		word = lower
	case "none":
		word = "null"
	default:
		word = jsonNumber(word)
	}
	r.out = append(r.out, word...)
	return word != ""
}

// jsonNumber respells numbers such as +1, .5 and 2. for JSON. It returns nothing for any other word.
func jsonNumber(word string) string {
	if word == "" || strings.Trim(word, "0123456789+-.eE") != "" {
		return ""
	}
	word = strings.TrimPrefix(word, "+")
	if json.Valid([]byte(word)) {
		return word
	}
	if number, err := strconv.ParseFloat(word, 64); err == nil && strings.Contains(word, ".") {
		return strconv.FormatFloat(number, 'g', -1, 64)
	}
	return ""
}

// items reads the rest of a list, a tuple or a dict.
func (r *pythonReader) items(closing string, depth int) bool {
	brackets, start := "[]", len(r.out)
	if closing == "}" {
		brackets = "{}"
	}
	r.out = append(r.out, brackets[0])
	r.skip(space)
	for count := 0; !r.eat(closing); count++ {
		if count > 0 {
			r.out = append(r.out, ", "...)
		}
		if closing == "}" && !r.key(depth) || !r.value(depth+1) {
			return false
		}
		if count == 0 && closing == ")" && r.eat(")") { // with no comma, parentheses only group
			r.out = append(r.out[:start], r.out[start+1:]...)
			return true
		}
		if !r.eat(",") && !r.sees(closing) {
			return false
		}
		r.skip(space)
	}
	r.out = append(r.out, brackets[1])
	return true
}

// key reads a dict's key and its colon. A number or a constant becomes a string, as in Python's json.dumps.
func (r *pythonReader) key(depth int) bool {
	start := len(r.out)
	if r.sees("[", "(", "{") || !r.value(depth+1) {
		return false
	}
	if r.out[start] != '"' {
		r.out = append(r.out[:start], plainjson.Quote(string(r.out[start:]))...)
	}
	r.out = append(r.out, ": "...)
	return r.eat(":")
}

func (r *pythonReader) quoted() bool {
	mark := r.rest()[:1]
	r.at++
	var text []byte
	for {
		text = append(text, r.until(mark+`\`)...)
		switch {
		case r.atEnd():
			return false
		case r.eat(mark):
			r.out = append(r.out, plainjson.Quote(string(text))...)
			return true
		case r.sees(`\'`, `\"`):
			text, r.at = append(text, r.rest()[1]), r.at+2
		case len(r.rest()) > 1 && !strings.ContainsAny(r.rest()[1:2], "\\abfnrtvxuUN01234567\n"):
			text, r.at = append(text, '\\'), r.at+1 // Python keeps the backslash of an unknown escape, as in '\d'
		default:
			character, _, tail, err := strconv.UnquoteChar(r.rest(), 0)
			if err != nil {
				return false
			}
			text, r.at = utf8.AppendRune(text, character), len(r.text)-len(tail)
		}
	}
}
