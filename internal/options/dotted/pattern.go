package dotted

import (
	"cmp"
	"math"
	"strings"

	"treepo/internal/options"
)

// Match reports whether key fits a pattern, in which * is any text, dots too.
func Match(pattern, key string) bool {
	head, tail, wild := strings.Cut(pattern, "*")
	rest, ok := strings.CutPrefix(key, head)
	if !ok || !wild {
		return ok && rest == ""
	}
	for i := range len(rest) + 1 {
		if Match(tail, rest[i:]) {
			return true
		}
	}
	return false
}

// Exactness ranks the patterns that match one key: the more specific pattern gets the higher number.
func Exactness(pattern string) int { return len(pattern) - 2*strings.Count(pattern, "*") }

// Suggest returns the key that a user probably meant by an unknown one, or "". It looks for a small typo, then for the
// same last name in another section, and then for a larger typo.
func Suggest(key string, patterns []string) string {
	if len(key) > 200 {
		return ""
	}
	key = strings.ReplaceAll(strings.ToLower(key), "-", "_")
	name := key[strings.LastIndexByte(key, '.')+1:]
	var all, namesakes []string
	for _, pattern := range patterns {
		all = append(all, instances(pattern, key)...)
		if strings.HasSuffix(pattern, "."+name) && !strings.Contains(pattern, "*") {
			namesakes = append(namesakes, pattern)
		}
	}
	return cmp.Or(options.Nearest(key, all, 2), options.Nearest(key, namesakes, math.MaxInt),
		options.Nearest(key, all, len(name)/4+2))
}

// instances returns keys that fit pattern and are much like key.
func instances(pattern, key string) (keys []string) {
	suffix, open := strings.CutPrefix(pattern, "*")
	switch {
	case strings.Contains(suffix, "*"):
	case !open:
		keys = append(keys, pattern)
	case len(suffix) > 12: // a shorter one is near too many keys
		for cut := max(1, len(key)-len(suffix)-2); cut <= len(key)-len(suffix)+2; cut++ {
			if suffix[0] == '.' && key[cut] == '.' || suffix[0] != '.' && strings.ContainsAny(key[cut-1:cut+1], "._") {
				keys = append(keys, key[:cut]+suffix)
			}
		}
	}
	return keys
}
