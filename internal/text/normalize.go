package text

import (
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/text/unicode/norm"
)

// normalizer is the steps that rewrite the text between added tokens.
// No step makes a text empty.
type normalizer []func(string) string

func parseNormalizer(stage gjson.Result) (normalizer, error) {
	var n normalizer
	for _, step := range stages(stage, "normalizers") {
		switch kind := step.Get("type").Str; kind {
		case "NFC":
			n = append(n, norm.NFC.String)
		case "Prepend":
			prefix := stringField(step, "prepend")
			n = append(n, func(s string) string { return prefix + s })
		case "Replace":
			from, to := stringField(step, "pattern.String"), stringField(step, "content")
			if from == "" || to == "" {
				return nil, unsupported("normalizer Replace with a regular expression or an empty string")
			}
			n = append(n, func(s string) string { return strings.ReplaceAll(s, from, to) })
		default:
			return nil, unsupported("normalizer %q", kind)
		}
	}
	return n, nil
}

func (n normalizer) apply(s string) string {
	for _, step := range n {
		s = step(s)
	}
	return s
}
