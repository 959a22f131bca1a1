// Package stops finds stop strings in text that is still growing.
package stops

import "bytes"

// Find returns the stop string that ends first in text, and where it starts, or
// -1. Only one that ends after offset checked and starts at or after offset floor
// counts. Of two that end together, the longer wins.
func Find(text []byte, stops []string, checked, floor int) (start int, stop string) {
	start = -1
	for _, s := range stops {
		from := max(floor, checked-len(s)+1)
		i := bytes.Index(text[from:], []byte(s))
		if i < 0 {
			continue
		}
		end, best := from+i+len(s), start+len(stop)
		if start < 0 || end < best || end == best && len(s) > len(stop) {
			start, stop = from+i, s
		}
	}
	return start, stop
}

// Prefix returns the length of the longest end of text that could still become a
// stop string. A stream holds that much back.
func Prefix(text []byte, stops []string) int {
	longest := 0
	for _, s := range stops {
		for n := min(len(s)-1, len(text)); n > longest; n-- {
			if string(text[len(text)-n:]) == s[:n] {
				longest = n
			}
		}
	}
	return longest
}
