package dotted

import (
	"path"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Match reports whether key fits a pattern, in which * is any text, dots too.
func Match(pattern, key string) bool {
	matched, _ := path.Match(pattern, strings.ReplaceAll(key, "/", "_"))
	return matched
}

// Exactness ranks patterns that fit the same key: the higher, the more of it they spell out.
func Exactness(pattern string) int { return len(pattern) - 2*strings.Count(pattern, "*") }

// Suggest returns the key that an unknown one was meant to be, or "". It looks
// for a slip of the hand, and then for the same last name in another section.
func Suggest(key string, patterns []string) string {
	if len(key) > 200 {
		return ""
	}
	key = strings.ReplaceAll(strings.ToLower(key), "-", "_")
	name := key[strings.LastIndexByte(key, '.')+1:]
	best, least := "", len(name)/4+3
	for _, pattern := range patterns {
		for _, candidate := range instances(pattern, key) {
			if d := levenshtein.ComputeDistance(key, candidate); d < least {
				best, least = candidate, d
			}
		}
	}
	if best != "" {
		return best
	}
	for _, candidate := range patterns {
		if strings.HasSuffix(candidate, "."+name) && !strings.Contains(candidate, "*") {
			if d := levenshtein.ComputeDistance(key, candidate); best == "" || d < least {
				best, least = candidate, d
			}
		}
	}
	return best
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
			keys = append(keys, key[:cut]+suffix)
		}
	}
	return keys
}
