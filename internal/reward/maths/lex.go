package maths

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind int

const (
	symbol tokenKind = iota // a command, a sign or a bracket
	number
	letter // a variable, or i or e
	words  // the content of \text
)

type token struct {
	kind tokenKind
	text string
}

var (
	// Thousands may be set apart by these anywhere, and by a bare comma only outside brackets.
	grouped     = regexp.MustCompile(`^[1-9]\d{0,2}(?:(?:\{,\}|,\\! *|\\,|\\!| )\d{3})+(?:\.\d+)?`)
	withCommas  = regexp.MustCompile(`^[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?`)
	greekLetter = regexp.MustCompile(
		`^\\(?:var)?(?i:alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|` +
			`lambda|mu|nu|xi|rho|sigma|tau|phi|chi|psi|omega|ell)$`)
	bareUnit = regexp.MustCompile(
		`^(?:[cmk]m|[km]g|m[lL]|mph|ft|feet|foot|inch(?:es)?|square|cubic|sq|` +
			`(?:mile|yard|degree|radian|dollar|cent|unit|second|minute|hour|day|week|month|year|pound|ounce|` +
			`(?:milli|centi|kilo)?(?:meter|metre|gram|liter|litre))s?)$`)
)

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

func span(text string, of func(byte) bool) int {
	n := 0
	for n < len(text) && of(text[n]) {
		n++
	}
	return n
}

type lexer struct {
	tokens   []token
	brackets int // that are open; braces do not count
}

// lex never fails: what it does not know is a symbol that the parser will refuse.
func lex(text string) []token {
	var l lexer
	l.read(strings.TrimRight(respell(text), ". \t\r\n$"))
	return l.tokens
}

func (l *lexer) read(text string) {
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch c := text[0]; {
		case unicode.IsSpace(r):
		case isDigit(c), c == '.' && len(text) > 1 && isDigit(text[1]):
			size = l.number(text)
		case isLetter(c):
			size = span(text, isLetter)
			l.letters(text[:size])
		case c == '\\' && len(text) > 1:
			size = 1 + max(1, span(text[1:], isLetter))
			if name := text[:size]; name == `\text` || spellings[name] == `\text` {
				size += l.words(text[size:])
				break
			}
			fallthrough
		default:
			l.symbol(text[:size])
		}
		text = text[size:]
	}
}

func (l *lexer) number(text string) (size int) {
	size = span(text, isDigit)
	if size < len(text) && text[size] == '.' {
		size += 1 + span(text[size+1:], isDigit)
	} else if size < len(text) && size <= 3 {
		long := len(grouped.FindString(text))
		if long == 0 && l.brackets == 0 {
			long = len(withCommas.FindString(text))
		}
		if long > 0 && span(text[long:], isDigit) == 0 {
			size = long
		}
	}
	l.tokens = append(l.tokens, token{number, strings.Map(func(r rune) rune {
		if r == '.' || isDigit(byte(r)) {
			return r
		}
		return -1
	}, text[:size])})
	return size
}

func (l *lexer) letters(run string) {
	switch {
	case spellings[run] != "":
		l.symbol(run)
	case len(run) > 1 && len(l.tokens) > 0 && bareUnit.MatchString(run):
		l.tokens = append(l.tokens, token{words, run})
	default:
		for i := range len(run) {
			l.tokens = append(l.tokens, token{letter, run[i : i+1]})
		}
	}
}

func (l *lexer) symbol(text string) {
	if standard, ok := spellings[text]; ok {
		text = standard
	}
	switch text {
	case "":
		return
	case "(", "[", `\{`, `\langle`, `\lfloor`, `\lceil`:
		l.brackets++
	case ")", "]", `\}`, `\rangle`, `\rfloor`, `\rceil`:
		l.brackets--
	}
	if len(text) > 2 && greekLetter.MatchString(text) {
		l.tokens = append(l.tokens, token{letter, strings.Replace(text, `\var`, `\`, 1)})
	} else {
		l.tokens = append(l.tokens, token{symbol, text})
	}
}

// words reads the argument of \text. One that holds no word is read as mathematics.
func (l *lexer) words(text string) (size int) {
	before, rest, _ := strings.Cut(text, "{")
	content, _, closed := strings.Cut(rest, "}")
	if !closed || strings.TrimSpace(before) != "" || strings.Contains(content, "{") {
		return 0
	}
	switch trimmed := strings.TrimSpace(content); {
	case content == "i", content == "e", spellings[trimmed] != "", !strings.ContainsFunc(content, unicode.IsLetter):
		l.read(content)
	default:
		l.tokens = append(l.tokens, token{words, trimmed})
	}
	return len(before) + len(content) + 2
}
