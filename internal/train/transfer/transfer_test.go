package transfer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestABroadcastEndsWithTheTensorThatPassesTheLimit(t *testing.T) {
	u := UpdateInfo{
		Names: []string{"a", "b", "c", "d"}, DTypeNames: []string{"bfloat16", "float32", "float16", "bfloat16"},
		Shapes: [][]int{{2, 2}, {2}, {1}, {3}},
	}
	for want, p := range map[string]Packing{
		"[8 8 2 6]": {}, "[24]": {Packed: new(true)}, "[18 6]": {Packed: new(true), BufferBytes: 16},
	} {
		if _, got, err := u.plan(p); fmt.Sprint(got) != want || err != nil {
			t.Errorf("got %v, %v; want %s", got, err, want)
		}
	}
}

func FuzzPlan(f *testing.F) {
	f.Add(`{"names": ["a", "b"], "dtype_names": ["float32", "int8"], "shapes": [[2], [-1, 4611686018427387904]]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var u UpdateInfo
		_ = json.Unmarshal([]byte(text), &u)
		_, broadcasts, _ := u.plan(Packing{})
		for _, size := range broadcasts {
			if size <= 0 {
				t.Errorf("got %v", broadcasts)
			}
		}
	})
}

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
