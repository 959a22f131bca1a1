package options

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Or lists choices as "a, b or c".
func Or(choices []string) string {
	last := len(choices) - 1
	if last == 0 {
		return choices[0]
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

// Nearest returns the first candidate with the least edit distance to name, or "" if that distance is over limit.
func Nearest(name string, candidates []string, limit int) (best string) {
	for _, candidate := range candidates {
		if d := levenshtein.ComputeDistance(name, candidate); d <= limit {
			best, limit = candidate, d-1
		}
	}
	return best
}

// Suggest returns the one of names that a misspelt name is closest to, or "" if none is close.
func Suggest(name string, names []string) string {
	name = strings.ToLower(brief(name))
	return Nearest(name, names, len(name)/3+1)
}
