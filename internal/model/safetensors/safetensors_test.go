package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestEveryHalfIsWidenedAndJudgedAsItsValue(t *testing.T) {
	values := make([]float32, 21)
	for bits := range uint32(1 << 16) {
		for dtype, want := range map[string]float32{
			"BF16": math.Float32frombits(bits << 16), "F16": widenHalf(uint16(bits)),
			"F32": math.Float32frombits(bits<<16 | 0x8000),
		} {
			size, at := elementBytes(dtype), int(bits)%len(values)
			raw := make([]byte, size*len(values))
			binary.LittleEndian.PutUint16(raw[size*at+size-2:], uint16(bits))
			if size == 4 {
				raw[size*at+1] = 0x80
			}
			Widen(values, raw, dtype)
			finite := math.Abs(float64(want)) < 0x1.ffp127
			err := (Tensor{DType: dtype}).checkFinite(raw)
			if math.Float32bits(values[at]) != math.Float32bits(want) || finite != (err == nil) {
				t.Fatalf("%s %#x gives %v and %v, want %v", dtype, bits, values[at], err, want)
			}
		}
	}
}

// FuzzRead holds a stream and a file of the same bytes to the same values.
func FuzzRead(f *testing.F) {
	var file bytes.Buffer
	values := func() []float32 { return []float32{1, 2, 3, 4, 5, 6} }
	_ = Write(&file, []Entry{{"a", []int{2, 3}, false, values}, {"b", []int{6}, true, values}})
	f.Add(file.Bytes())
	path := filepath.Join(f.TempDir(), "a.safetensors")
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o666); err != nil {
			t.Fatal(err)
		}
		opened, openErr := Open(path)
		if openErr == nil {
			defer opened.Close()
		}
		received := Checkpoint{Tensors: map[string]Tensor{}}
		defer received.Close()
		err := received.Receive(bytes.NewReader(data), func(t Tensor) error {
			if t.Offsets[1] > 1<<20 {
				return errors.New("too large")
			}
			return nil
		})
		if err != nil {
			return
		} else if openErr != nil {
			t.Fatalf("the stream is taken, and the file gives %v", openErr)
		}
		for name, tensor := range received.Tensors {
			a := make([]float32, len(tensor.data)/elementBytes(tensor.DType))
			b := make([]float32, len(tensor.data)/elementBytes(tensor.DType))
			err := errors.Join(new(Reader).Read(a, tensor, 0), new(Reader).Read(b, opened.Tensors[name], 0))
			if err != nil || !slices.Equal(a, b) {
				t.Fatalf("%s is %v and %v: %v", name, a, b, err)
			}
		}
	})
}
