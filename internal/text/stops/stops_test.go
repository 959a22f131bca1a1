package stops

import (
	"math/rand/v2"
	"strings"
	"testing"
)

// However a text is cut into pieces, a stream shows exactly what lies before the stop that ends first.
func TestAStreamNeverLeaksAStop(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	word := func(n int) (w string) {
		for range n {
			w += string(rune('a' + random.IntN(3)))
		}
		return w
	}
	for range 3000 {
		text, stops := word(20), []string{word(2 + random.IntN(3)), word(2 + random.IntN(4))}
		want := len(text)
		for end := 0; end <= len(text) && want == len(text); end++ {
			for _, stop := range stops {
				if strings.HasSuffix(text[:end], stop) {
					want = min(want, end-len(stop))
				}
			}
		}
		got, m, state := len(text), New(stops), State(0)
		for checked := 0; checked < len(text); {
			more := []byte(text[checked:min(len(text), checked+1+random.IntN(4))])
			if end, length := m.Feed(&state, more); length > 0 {
				got = checked + end - length
				break
			}
			checked += len(more)
			held := text[checked-m.Pending(state) : checked]
			if !strings.HasPrefix(stops[0], held) && !strings.HasPrefix(stops[1], held) {
				t.Fatalf("%q with the stops %q: the stream holds back %q", text, stops, held)
			}
			if checked-len(held) > want {
				t.Fatalf("%q with the stops %q: the stream shows part of one after %d bytes", text, stops, checked)
			}
		}
		if got != want {
			t.Fatalf("%q with the stops %q ends at %d, want %d", text, stops, got, want)
		}
	}
}
