package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
)

// Header returns the start of a stream in which the tensors' bytes follow in this order. It sets their offsets.
func Header(tensors []Tensor) ([]byte, error) {
	header, offset := map[string]any{"__metadata__": map[string]string{"format": "pt"}}, int64(0)
	for i := range tensors {
		t := &tensors[i]
		size := int64(elementBytes(t.DType))
		for _, n := range t.Shape {
			if n < 0 || float64(size)*float64(n) > 1<<44 {
				return nil, fmt.Errorf("%.200s has a dimension of %d, which no model has", t.Name, n)
			}
			size *= int64(n)
		}
		if _, twice := header[t.Name]; twice {
			return nil, fmt.Errorf("%.200s was already sent; send each tensor once", t.Name)
		}
		t.Offsets, offset = [2]int64{offset, offset + size}, offset+size
		header[t.Name] = t
	}
	text, err := json.Marshal(header)
	for len(text)%8 != 0 {
		text = append(text, ' ')
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), err
}

// Copy writes tensors that are in memory, as they are.
func Copy(w io.Writer, tensors []Tensor) error {
	header, err := Header(slices.Clone(tensors))
	if err == nil {
		_, err = w.Write(header)
	}
	for i := 0; err == nil && i < len(tensors); i++ {
		_, err = w.Write(tensors[i].data)
	}
	return err
}
