package reward

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"treepo/internal/sys/webcall"
)

// WritingOptions say what the writing reward asks for.
type WritingOptions struct {
	Grammar         float64 `key:"grammar" default:"0.5" help:"the score for having at most max_faults grammar faults"`
	Diversity       float64 `key:"diversity" default:"0.5" help:"the score for having at least min_distinct distinct n-grams"`
	MaxFaults       float64 `key:"max_faults" default:"0" in:"[0,)" help:"grammar faults that are allowed in each 100 words"`
	Ngram           int     `key:"ngram" default:"2" in:"[1,100]" help:"words in an n-gram"`
	MinDistinct     float64 `key:"min_distinct" default:"0.8" in:"[0,1]" help:"the share of n-grams that must be distinct"`
	MinWords        int     `key:"min_words" default:"5" in:"[0,)" help:"a response with fewer words scores 0"`
	LanguageToolURL string  `key:"languagetool_url" help:"a LanguageTool server, in place of the built-in rules"`
	Language        string  `key:"language" default:"en-US" help:"the language that LanguageTool checks"`
}

func openWriting(_ context.Context, s *Scorer) (preparer, error) {
	o := s.options.Writing
	proofread := func(_ context.Context, text string) ([]string, error) { return englishFaults(text), nil }
	if o.LanguageToolURL != "" {
		server, err := webcall.New(o.LanguageToolURL, "/v2/check", "", seconds(s.options.Timeout))
		if err != nil {
			return nil, fmt.Errorf("rewards.writing.languagetool_url %w", err)
		}
		proofread = func(ctx context.Context, text string) ([]string, error) {
			return askLanguageTool(ctx, server, o.Language, text)
		}
	}
	return anyTask(func(ctx context.Context, response string) (Result, error) {
		r := Result{NoAnswers: true, Parts: map[string]float64{"grammar": 0, "diversity": 0}}
		words := wordPattern.FindAllString(string(spacedOut(response)), -1)
		if len(words) < max(o.MinWords, o.Ngram) {
			r.Why = "it is too short"
			return r, nil
		}
		r.Parts["diversity"] = o.Diversity
		if distinctShare(words, o.Ngram) < o.MinDistinct {
			r.Parts["diversity"], r.Why = 0, "it repeats itself"
		}
		faults, err := proofread(ctx, response)
		r.Parts["grammar"] = o.Grammar
		if float64(100*len(faults)) > o.MaxFaults*float64(len(words)) {
			r.Parts["grammar"], r.Why = 0, faults[0]
		}
		r.Score = r.Parts["grammar"] + r.Parts["diversity"]
		if r.Why == "" {
			r.Acc = 1
		}
		return r, err
	}), nil
}

func distinctShare(words []string, n int) float64 {
	seen := map[string]bool{}
	for i := n; i <= len(words); i++ {
		seen[strings.Join(words[i-n:i], " ")] = true
	}
	return float64(len(seen)) / float64(len(words)-n+1)
}

func askLanguageTool(ctx context.Context, server *webcall.Service, language, text string) (faults []string, err error) {
	var reply struct{ Matches []struct{ Message string } }
	if err := server.Post(ctx, url.Values{"language": {language}, "text": {text}}, &reply); err != nil {
		return nil, err
	}
	if reply.Matches == nil {
		return nil, fmt.Errorf("%s answers with no list of matches; check that it is LanguageTool", server)
	}
	for _, m := range reply.Matches {
		faults = append(faults, "LanguageTool says: "+m.Message)
	}
	return faults, nil
}

// englishRules are all that the built-in check covers, besides doubled words and brackets.
// A match of unless excuses one.
var englishRules = []struct {
	fault           string
	pattern, unless *regexp.Regexp
}{
	{"a sentence begins with a small letter", regexp.MustCompile(`^\p{Ll}\pL*|[\pL.]{2,}[.!?]\s+\p{Ll}\pL*`),
		regexp.MustCompile(`(?i:^(?:e\.g|i\.e|etc|vs|approx|inc|[ap]\.m|u\.s)\.|\.\.\.)|\p{Ll}\p{Lu}`)},
	{"the last sentence has no end", regexp.MustCompile(`[\pL\pN,;]$`), nil},
	{"a space stands before a stop or a comma", regexp.MustCompile(`\pL +[,.;!?](?:\s|$)`), nil},
	{"I is written small", regexp.MustCompile(`(?:^|\s)i(?:\s|')`), nil},
	{"a stands before a vowel", regexp.MustCompile(`(?:\sa|^A) [aeio]\pL+`),
		regexp.MustCompile(` (?:eu|ew|one|once|and$|or$|is$)`)},
	{"an stands before a consonant", regexp.MustCompile(`\b[Aa]n [bcdfgj-np-tv-z]\p{Ll}+\b`), nil},
	{"a verb does not agree with its pronoun",
		regexp.MustCompile(`(?i)(?:\pL+ )?\b(?:(?:he|she) (?:are|am|have|do|don't)|it (?:are|am|don't)|(?:we|they) ` +
			`(?:is|am|was|has|does|doesn't)|I (?:is|are|has|does))\b`),
		regexp.MustCompile(`(?i)^(?:does|did|will|would|can|could|should|may|might|must|that|and|of|in|war|t) `)},
	{"of stands for have", regexp.MustCompile(`(?i)\b(?:could|should|would|must) of \pL+`),
		regexp.MustCompile(`course$`)},
}

var proseToken = regexp.MustCompile(`[\pL']+|\S`)

func englishFaults(text string) (faults []string) {
	text = strings.TrimSpace(visible(text))
	for _, rule := range englishRules {
		for _, match := range rule.pattern.FindAllString(text, -1) {
			if rule.unless == nil || !rule.unless.MatchString(match) {
				faults = append(faults, fmt.Sprintf("%s: %q", rule.fault, strings.TrimSpace(match)))
			}
		}
	}
	tokens := proseToken.FindAllString(strings.ToLower(text), -1)
	for i := 1; i < len(tokens); i++ {
		if word := tokens[i]; word == tokens[i-1] && endsInLetter(word) && word != "had" && word != "that" {
			faults = append(faults, fmt.Sprintf("%q is doubled", word))
		}
	}
	if strings.Count(text, "(") > strings.Count(text, ")") {
		faults = append(faults, "a bracket is not closed")
	}
	return faults
}
