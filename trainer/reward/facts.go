package reward

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"treepo/internal/data/dataset"
)

// FactsOptions name the knowledge base of the facts reward.
type FactsOptions struct {
	Right float64 `key:"right" default:"1" help:"the score of an answer that agrees with the knowledge base"`
	Wrong float64 `key:"wrong" default:"0" help:"the score of a wrong response"`
	File  string  `key:"file" path:"true" help:"the knowledge base: a data file with the columns id, answer and perhaps aliases"`
}

// A knowledgeBase holds names in their plain form.
type knowledgeBase struct {
	answers map[string][]string // by id; any of them is right
	aliases map[string][]string // by answer, whichever row gave them
}

func openFacts(_ context.Context, s *Scorer) (preparer, error) {
	o := s.options.Facts
	if o.File == "" {
		return nil, errors.New("the facts reward has no knowledge base; name its file in rewards.facts.file")
	}
	base, err := readKnowledge(o.File)
	if err != nil {
		return nil, fmt.Errorf("rewards.facts.file: %w", err)
	}
	return func(t Task) (grader, error) {
		id, err := t.text()
		if err == nil && base.answers[id] == nil {
			err = fmt.Errorf("the ground truth %.80q is not an id in %s; add its row there", id, o.File)
		}
		return pure(func(response string) Result {
			name := plainName(statedAnswer(response))
			for _, answer := range base.answers[id] {
				if name == answer || slices.Contains(base.aliases[answer], name) {
					return Pay{o.Right, o.Wrong}.verdict(true, Result{Answer: answer})
				}
			}
			return Pay{o.Right, o.Wrong}.verdict(false, Result{Answer: name})
		}), err
	}, nil
}

func readKnowledge(path string) (knowledgeBase, error) {
	base := knowledgeBase{map[string][]string{}, map[string][]string{}}
	records, err := dataset.ReadRecords(path)
	for _, r := range records {
		id, errID := r.Need("id")
		answer, errAnswer := r.Need("answer")
		if errID != nil || errAnswer != nil {
			return base, errors.Join(errID, errAnswer)
		}
		key, name := strings.TrimSpace(id.String()), plainName(answer.String())
		if name == "" || answer.IsArray() || answer.IsObject() {
			return base, fmt.Errorf("%s: the answer is %.40s; give one name, and another row for each other answer",
				r.Where, answer.Raw)
		}
		base.answers[key] = append(base.answers[key], name)
		var aliases texts
		if column := r.Column("aliases"); column.Exists() {
			if err := strictly(unquoted([]byte(column.Raw)), &aliases); err != nil {
				return base, fmt.Errorf("%s: among the aliases, %w", r.Where, err)
			}
		}
		for alias := range strings.SplitSeq(strings.Join(aliases, "|"), "|") {
			alias = plainName(alias)
			if alias != "" {
				base.aliases[name] = append(base.aliases[name], alias)
			}
		}
	}
	return base, err
}

// A name keeps a number's sign and point, and the signs that tell C++ from C#.
var (
	namePiece = regexp.MustCompile(`(?:(?:^|\s)-)?\d+(?:,\d{3})*(?:\.\d+)?|[\pL\pM]+[+#]*`)
	accent    = regexp.MustCompile(`[\x{300}-\x{36f}]`)
)

// plainName drops letter case, accents, punctuation and a leading article.
func plainName(text string) string {
	text = accent.ReplaceAllString(norm.NFD.String(strings.ToLower(visible(strings.ReplaceAll(text, `\text`, "")))), "")
	pieces := namePiece.FindAllString(strings.ReplaceAll(text, "−", "-"), -1)
	if len(pieces) > 1 && slices.Contains([]string{"the", "a", "an"}, pieces[0]) {
		pieces = pieces[1:]
	}
	return strings.Join(strings.Fields(strings.ReplaceAll(strings.Join(pieces, " "), ",", "")), " ")
}
