package reward

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// visible returns a text as a reader sees it: with the plain form of each letter, and no character of zero width.
func visible(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Cf, r):
			return -1
		case r == '’':
			return '\''
		}
		return r
	}, norm.NFKC.String(text))
}

// A word is a run of letters and digits, or one character of a script that has no spaces.
const unspaced = `\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}`

var (
	wordPattern  = regexp.MustCompile(`[` + unspaced + `]|(?:[^\PL` + unspaced + `]|[\pN\pM])+`)
	tokenPattern = regexp.MustCompile(wordPattern.String() + `|\S`)
)

// A spaced text has a space around each word and each other sign, and no letter case. So a phrase in
// that form occurs in it only as whole words.
type spaced string

func spacedOut(text string) spaced {
	return spaced(" " + strings.Join(tokenPattern.FindAllString(cases.Fold().String(visible(text)), -1), " ") + " ")
}

// A finder looks for a phrase or a regular expression.
type finder struct {
	text    string
	phrase  spaced
	pattern *regexp.Regexp
}

func findersOf(phrases, patterns []string) (finders []finder, err error) {
	for _, text := range phrases {
		finders = append(finders, finder{text: text, phrase: spacedOut(text)})
		if strings.TrimSpace(string(spacedOut(text))) == "" {
			return nil, errors.New("a phrase is empty; fill it in, or remove it")
		}
	}
	for _, text := range patterns {
		pattern, err := regexp.Compile(text)
		if err != nil {
			return nil, fmt.Errorf("the pattern %q is not one that RE2 reads (%w); "+
				"rewrite it with no look-ahead or back-reference", text, err)
		}
		finders = append(finders, finder{text: text, pattern: pattern})
	}
	return finders, nil
}

// A page is a response that is ready to be searched.
type page struct {
	text  string
	words spaced
}

func pageOf(response string) page { return page{visible(response), spacedOut(response)} }

// first returns, quoted, the first finder whose presence in the page equals in, or "" if there is none.
func (p page) first(finders []finder, in bool) string {
	for _, f := range finders {
		if in == (f.pattern != nil && f.pattern.MatchString(p.text) ||
			f.pattern == nil && strings.Contains(string(p.words), string(f.phrase))) {
			return fmt.Sprintf("%q", f.text)
		}
	}
	return ""
}

// fault says what a page lacks, or has and must not; or "".
func (p page) fault(required, forbidden []finder) string {
	if missing := p.first(required, false); missing != "" {
		return "it lacks " + missing
	}
	if hit := p.first(forbidden, true); hit != "" {
		return "it has " + hit
	}
	return ""
}
