package text

import (
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// sharedSyntax matches the start of a pattern that means the same to Oniguruma,
// on which Hugging Face runs it, and to regexp2. It stops at most letter escapes
// (\w, \b, \h), scripts, possessive quantifiers, nested classes, anchors and flags.
var sharedSyntax = func() *regexp.Regexp {
	const (
		escape = `\\[^A-Za-z0-9]|\\[dDsSrntf]|\\[pP]\{[LMNPSZC][a-z]?\}`
		class  = `\[(?:` + escape + `|&?[^\\\[\]&])+\]`
		group  = `\((?:\?(?:i?:|[=!>]|<[=!]))?`
		atom   = escape + `|` + class + `|[^\\\[(^$+*?{]`
		repeat = `[+*?]\??|\{\d+(?:,\d*)?\}`
	)
	return regexp.MustCompile(`^(?:` + group + `|(?:` + atom + `)(?:` + repeat + `)?)*`)
}()

// splitPattern cuts a text at both ends of each match of pattern.
func splitPattern(pattern string) (splitter, error) {
	if rest := pattern[len(sharedSyntax.FindString(pattern)):]; rest != "" {
		return nil, unsupported("pre_tokenizer Split with the syntax at `%.12s` in its pattern", rest)
	}
	re, err := regexp2.Compile(pattern, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, unsupported("pre_tokenizer Split with pattern %q (%v)", pattern, err)
	}
	return func(s string, _ bool, emit func(string)) {
		runes := []rune(s)
		done := 0 // in runes; s is what follows them
		cutAt := func(end int) {
			size := 0
			for _, r := range runes[done:end] {
				size += utf8.RuneLen(r)
			}
			if size > 0 {
				emit(s[:size])
			}
			s, done = s[size:], end
		}
		err := re.FindRunesMatches(runes, 0, func(match regexp2.MatchView) bool {
			start, length, _ := match.GroupRange(0)
			cutAt(start)
			cutAt(start + length)
			return true
		})
		if err != nil { // only a time or stack limit fails a match, and re has neither
			panic(fmt.Errorf("matching %q: %w", pattern, err))
		}
		cutAt(len(runes))
	}, nil
}
