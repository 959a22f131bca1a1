// Package boxed extracts a response's final answer from \boxed{} or from <answer> tags.
package boxed

import "strings"

// Last returns what stands in the \boxed{...} that closes last. Every brace
// counts, escaped or not. An outer box closes after those within it, and so wins.
func Last(text string) (content string, found bool) {
	type box struct{ start, depth int }
	var unclosed []box
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case '{':
			depth++
			if strings.HasSuffix(text[:i], `\boxed`) {
				unclosed = append(unclosed, box{i + 1, depth})
			}
		case '}':
			if top := len(unclosed) - 1; top >= 0 && unclosed[top].depth == depth {
				content, found = text[unclosed[top].start:i], true
				unclosed = unclosed[:top]
			}
			depth--
		}
	}
	return content, found
}

// LastTagged returns what stands between the last </answer> and the <answer> nearest before it.
func LastTagged(text string) string {
	const opening, closing = "<answer>", "</answer>"
	text = text[:max(0, strings.LastIndex(text, closing))]
	start := strings.LastIndex(text, opening)
	if start < 0 {
		return ""
	}
	return text[start+len(opening):]
}
