package maths

import (
	"regexp"
	"strings"
)

// A choice is an answer to a multiple-choice question that gives the option's text too, as in \textbf{(B) }12.
type choice struct{ letter, option string }

const space = `(?:[\s~$]|\\[ ,;:!]|\\q?quad)`

var (
	letterInText = regexp.MustCompile(openText + `\s*([A-J])\s*\}`)
	// The groups are the text command that the label is in, the label, and the rest.
	leadingLabel = regexp.MustCompile(`(?s)^` + space + `*(` + openText + `)?` + space +
		`*(\([A-Ja-j]\)[.:]?|[A-J][).:])(.*)$`)
	trailingLabel = regexp.MustCompile(`(?s)^(.*?)(?:` + space + `+\(([A-J])\)|` + openText + space +
		`*\(([A-J])\)` + space + `*\})` + space + `*$`)
	emptyText     = regexp.MustCompile(`^` + openText + space + `*\}`)
	startsInSpace = regexp.MustCompile(`^` + space)
	// What follows a label is no option's text if it goes on with an expression, or names a second choice.
	notAnOption = regexp.MustCompile(`^(?:[,;=+*/^_<>]|\\(?:cdot|times)\b|(?:or|and)\b)|\B\([A-Ja-j]\)|` +
		`(?:^|[,;/]|\b(?:or|and)) *[A-H]\b *(?:[).:,;/]|or\b|and\b|$)|(?:[,;=+*/-]|\b(?:or|and))$`)
	markup = regexp.MustCompile(openText + `|[{}]|` + space)
)

// readChoice returns the zero choice for an answer that is not a label with an option's text.
func readChoice(answer string) choice {
	if !strings.ContainsAny(answer, ").:") {
		return choice{}
	}
	answer = letterInText.ReplaceAllString(answer, "$1")
	var c choice
	if m := leadingLabel.FindStringSubmatch(answer); m != nil {
		command, label, rest := m[1], m[2], m[3]
		// Outside text and with no space, (A)(x+1) and (a)2 are products, and A:B is a ratio.
		isUpperInBrackets := label[0] == '(' && label[1] <= 'Z'
		if command == "" && !startsInSpace.MatchString(rest) && (!isUpperInBrackets || strings.HasPrefix(rest, "(")) {
			return choice{}
		}
		c = choice{strings.Trim(label, "().:"), emptyText.ReplaceAllString(command+rest, "")}
	} else if m := trailingLabel.FindStringSubmatch(answer); m != nil {
		c = choice{m[2] + m[3], m[1]}
	}
	if bare := strings.TrimSpace(markup.ReplaceAllString(c.option, " ")); plain(bare) == "" ||
		notAnOption.MatchString(bare) {
		return choice{}
	}
	return choice{strings.ToLower(c.letter), c.option}
}

// equals reports whether an answer that is no such choice is this one's letter, or its option.
func (c choice) equals(answer string) (bool, error) {
	if plain(answer) == c.letter {
		return true, nil
	}
	return equalAnswers(c.option, answer)
}
