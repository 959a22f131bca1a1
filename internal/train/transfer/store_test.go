package transfer

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

func FuzzStore(f *testing.F) {
	f.Add([]byte("\x02\x00\x00\x00\x00\x00\x00\x00\x00\x82\x00\x00\x00\x00\x00\x00\x00C\x80" +
		strings.Repeat("i", 128)))
	f.Fuzz(func(t *testing.T, answers []byte) {
		id, err := readID(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(answers), io.Discard})
		if err == nil && !bytes.Contains(answers, id[:]) {
			t.Errorf("the id is %x", id)
		}
	})
}
