package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"math"
	"slices"
)

// An Entry is a tensor to write.
type Entry struct {
	Name  string
	Shape []int
	// BF16 stores the upper half of each element, which must be all there is to it.
	BF16 bool
	// Values returns its elements. It is called once, when the tensor's turn comes.
	Values func() []float32
}

// Write writes a file of tensors.
func Write(w io.Writer, entries []Entry) error {
	header := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	offset := int64(0)
	for _, e := range entries {
		dtype := "F32"
		if e.BF16 {
			dtype = "BF16"
		}
		size := int64(elementBytes(dtype))
		for _, n := range e.Shape {
			size *= int64(n)
		}
		header[e.Name] = Tensor{DType: dtype, Shape: e.Shape, Offsets: [2]int64{offset, offset + size}}
		offset += size
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	for len(text)%8 != 0 {
		text = append(text, ' ')
	}
	raw := append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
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
