package text

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unicode/utf8"
)

func streamAll(t *testing.T, d Decoder, ids []int32) string {
	t.Helper()
	var text []byte
	for _, id := range ids {
		text = d.Append(text, id)
		if !utf8.Valid(text) {
			t.Fatalf("%v: %q is not valid UTF-8", ids, text)
		}
	}
	return string(d.Flush(text))
}

func TestInvalidBytes(t *testing.T) {
	bytes, fallback := byteLevelFile().load(t), byteFallbackFile("a b").load(t)
	a := fallback.Encode("<s>a", false)[1]
	for _, c := range []struct {
		tok            *Tokenizer
		ids            []int32
		text, streamed string
	}{
		{bytes, []int32{0xE4, 0xB8, 'x'}, "�x", "�x"},
		{bytes, []int32{0xED, 0xA0, 0x80, 0xF0, 0x9F}, "����", "����"},
		{bytes, []int32{0xC3, -1, eos, 9999, 0xA9}, "é", "é"},
		{fallback, []int32{0xC3, -1, eos, 9999, 0xA9}, "é", "é"},
		{fallback, []int32{0xE4, 0xB8, 'x', 'y', a, 'z'}, "����az", "����az"},
		{fallback, []int32{'x', 0xE4, 0xB8}, "���", "x��"},
	} {
		if got := c.tok.Decode(c.ids, true); got != c.text {
			t.Errorf("%x: decoded %q, want %q", c.ids, got, c.text)
		}
		if got := streamAll(t, c.tok.NewDecoder(true, false), c.ids); got != c.streamed {
			t.Errorf("%x: streamed %q, want %q", c.ids, got, c.streamed)
		}
	}
}

func TestLeadingSpaceIsKeptAfterAPrompt(t *testing.T) {
	tok := byteFallbackFile("▁ a").load(t)
	ids := tok.Encode("a a", true)
	for continuing, want := range map[bool]string{false: "a a", true: " a a"} {
		if got := streamAll(t, tok.NewDecoder(true, continuing), ids); got != want {
			t.Errorf("continuing=%v: got %q, want %q", continuing, got, want)
		}
	}
}

func TestACopyOfADecoderGoesOnAlone(t *testing.T) {
	eachKind(t, func(t *testing.T, tok *Tokenizer) {
		rng := rand.New(rand.NewPCG(2, 0))
		for range 2000 {
			ids := append(tok.Encode(randomText(rng), true), rng.Int32N(300), rng.Int32N(300))
			other := slices.Clone(ids)
			cut := rng.IntN(len(ids))
			other[cut] = rng.Int32N(300)

			trunk := tok.NewDecoder(true, false)
			var shared []byte
			for _, id := range ids[:cut] {
				shared = trunk.Append(shared, id)
			}
			for _, branch := range [][]int32{other, ids} {
				got := string(shared) + streamAll(t, trunk, branch[cut:])
				if want := streamAll(t, tok.NewDecoder(true, false), branch); got != want {
					t.Fatalf("%v forked at %d: got %q, want %q", branch, cut, got, want)
				}
			}
		}
	})
}

func TestStreamingDoesNotAllocate(t *testing.T) {
	eachKind(t, func(t *testing.T, tok *Tokenizer) {
		ids := append(tok.Encode(" aab 世界😀</s>", true), 0xE4, 0xFF)
		text := make([]byte, 0, 256)
		if n := testing.AllocsPerRun(20, func() {
			d := tok.NewDecoder(false, false)
			for _, id := range ids {
				d.Append(text, id)
			}
			d.Flush(text)
		}); n != 0 {
			t.Errorf("%v allocations", n)
		}
	})
}
