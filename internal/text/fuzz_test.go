package text

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf8"
)

// FuzzTokenizer loads any tokenizer.json. One that loads must encode into its own ids, and decode those to text.
func FuzzTokenizer(f *testing.F) {
	seed, _ := json.Marshal(byteLevelFile("a b", "ab c"))
	f.Add(seed, "abc <s>é\xff")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, file []byte, s string) {
		if err := os.WriteFile(filepath.Join(dir, "tokenizer.json"), file, 0o666); err != nil {
			t.Fatal(err)
		}
		tokenizer, err := Load(dir)
		if err != nil {
			return
		}
		ids := tokenizer.Encode(s, true)
		for _, id := range ids {
			if !tokenizer.Has(id) {
				t.Fatalf("%q has the id %d", s, id)
			}
		}
		if decoded := tokenizer.Decode(ids, false); !utf8.ValidString(decoded) {
			t.Fatalf("%q gives back %q", s, decoded)
		}
	})
}
