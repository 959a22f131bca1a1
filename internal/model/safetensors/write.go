package safetensors

import (
	"encoding/binary"
	"io"
	"math"
	"slices"
)

// An Entry is a tensor to write.
type Entry struct {
	Name  string
	Shape []int
	// BF16 stores the upper 16 bits of each element, which must already be an exact bf16 value.
	BF16 bool
	// Values returns its elements. It is called once, when the tensor's turn comes.
	Values func() []float32
}

// Write writes a file of tensors.
func Write(w io.Writer, entries []Entry) error {
	tensors := make([]Tensor, len(entries))
	for i, e := range entries {
		tensors[i] = Tensor{Name: e.Name, DType: "F32", Shape: e.Shape}
		if e.BF16 {
			tensors[i].DType = "BF16"
		}
	}
	raw, err := Header(tensors)
	if err != nil {
		return err
	}
	if _, err := w.Write(raw); err != nil {
		return err
	}
	for _, e := range entries {
		for piece := range slices.Chunk(e.Values(), 1<<18) {
			raw = encode(raw[:0], piece, e.BF16)
			if _, err := w.Write(raw); err != nil {
				return err
			}
		}
	}
	return nil
}

func encode(raw []byte, values []float32, bf16 bool) []byte {
	for _, v := range values {
		if bf16 {
			raw = binary.LittleEndian.AppendUint16(raw, uint16(math.Float32bits(v)>>16))
		} else {
			raw = binary.LittleEndian.AppendUint32(raw, math.Float32bits(v))
		}
	}
	return raw
}
