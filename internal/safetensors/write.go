package safetensors

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"io"
	"math"
)

// An Entry is a tensor to write.
type Entry struct {
	Name  string
	Shape []int
	// Values returns its elements. It is called once, when the tensor's turn comes.
	Values func() []float32
}

// Write writes a file of float32 tensors.
func Write(w io.Writer, entries []Entry) error {
	header := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	offset := int64(0)
	for _, e := range entries {
		size := int64(4)
		for _, n := range e.Shape {
			size *= int64(n)
		}
		header[e.Name] = Tensor{DType: "F32", Shape: e.Shape, Offsets: [2]int64{offset, offset + size}}
		offset += size
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	for len(text)%8 != 0 {
		text = append(text, ' ')
	}
	out := bufio.NewWriter(w) // it keeps its first error for Flush
	_, _ = out.Write(binary.LittleEndian.AppendUint64(nil, uint64(len(text))))
	_, _ = out.Write(text)
	for _, e := range entries {
		for _, v := range e.Values() {
			_, _ = out.Write(binary.LittleEndian.AppendUint32(out.AvailableBuffer(), math.Float32bits(v)))
		}
	}
	return out.Flush()
}
