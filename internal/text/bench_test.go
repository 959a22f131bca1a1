package text

import (
	"cmp"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

// benchFolder is the model folder that TREEPO_TOKENIZER names, or a tiny one.
func benchFolder(b *testing.B) string {
	return cmp.Or(os.Getenv("TREEPO_TOKENIZER"), byteLevelFile("e r").write(b))
}

func mustLoad(b *testing.B, dir string) *Tokenizer {
	tok, err := Load(dir)
	if err != nil {
		b.Fatal(err)
	}
	return tok
}

func BenchmarkLoad(b *testing.B) {
	dir := benchFolder(b)
	var tok *Tokenizer
	for b.Loop() {
		tok = mustLoad(b, dir)
	}
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	runtime.KeepAlive(tok)
	b.ReportMetric(float64(stats.HeapAlloc)/1e6, "MB-held")
}

func BenchmarkEncode(b *testing.B) {
	tok := mustLoad(b, benchFolder(b))
	source, err := os.ReadFile("decode.go")
	if err != nil {
		b.Fatal(err)
	}
	b.SetBytes(int64(len(source)))
	for b.Loop() {
		tok.Encode(string(source), false)
	}
}

// The speeds of the two sizes should be alike.
func BenchmarkHugeWord(b *testing.B) {
	tok := mustLoad(b, benchFolder(b))
	for _, size := range []int{1 << 10, 1 << 20} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			word := strings.Repeat("er", size/2)
			b.SetBytes(int64(size))
			for b.Loop() {
				tok.Encode(word, false)
			}
		})
	}
}
