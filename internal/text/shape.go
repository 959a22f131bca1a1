package text

import (
	"regexp"
	"slices"
	"strings"
)

// A ChatShape is how a template's prompts start and end. It tells a text that is already a rendered chat from
// one that is still to become a user's message.
type ChatShape struct {
	starts []string
	end    string // without white space
}

// ProbeChatShape finds the shape of a template. render returns the prompt, with the generation prompt, of a
// JSON array of messages; it may ask a server.
func ProbeChatShape(render func(messages []byte) (string, error)) (s ChatShape, err error) {
	const user = `{"role": "user", "content": "` + probe + `"}`
	prompt, err := render([]byte("[" + user + "]"))
	if err != nil {
		return s, err
	}
	_, end, _ := strings.Cut(prompt, probe)
	s.end = withoutSpace(end)
	// A template may refuse a system message.
	withSystem, _ := render([]byte(`[{"role": "system", "content": "` + probe + `"}, ` + user + "]"))
	// A prompt starts with one tag or, if the first is BOS, with two. Failing that, it starts with a label.
	tags := regexp.MustCompile(`^(<[^<>\s]+>|\[[^\[\]\s]+\])\s*(<[^<>\s]+>|\[[^\[\]\s]+\])?`)
	for _, prompt := range []string{prompt, withSystem} {
		head, _, _ := strings.Cut(strings.TrimSpace(prompt), probe)
		if found := tags.FindStringSubmatch(head); found != nil {
			s.starts = append(s.starts, found[1:]...)
		} else {
			label, _, _ := strings.Cut(head, "\n")
			s.starts = append(s.starts, strings.TrimSpace(label))
		}
	}
	s.starts = slices.DeleteFunc(s.starts, func(start string) bool { return start == "" })
	return s, nil
}

// IsRendered reports whether a text starts as the template's prompts do, or ends as they do after a user's
// message. A control token anywhere else does not count.
func (s ChatShape) IsRendered(text string) bool {
	text = strings.TrimSpace(text)
	return slices.ContainsFunc(s.starts, func(start string) bool { return strings.HasPrefix(text, start) }) ||
		s.end != "" && strings.HasSuffix(withoutSpace(text), s.end)
}

func withoutSpace(text string) string {
	return strings.Join(strings.Fields(text), "")
}
