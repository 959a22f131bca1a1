package safetensors

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// A fingerprint samples each tensor at fingerprintStretches evenly spaced places, stretchValues values at each.
const (
	fingerprintStretches = 4
	stretchValues        = 4096
)

// Fingerprint tells one model's weights from another's. It hashes each tensor's name and shape and a sample of its
// values, so it is quick at any size, and does not depend on the path, the sharding or a lossless change of dtype.
func (c *Checkpoint) Fingerprint() (string, error) {
	h, buffer := sha256.New(), make([]float32, stretchValues)
	var reader Reader
	for _, name := range slices.Sorted(maps.Keys(c.Tensors)) {
		t := c.Tensors[name]
		fmt.Fprintln(h, name, t.Shape)
		if elementBytes(t.DType) == 0 { // a buffer of integers, which no model here reads
			continue
		}
		size := t.Size()
		values := buffer[:min(size, stretchValues)]
		for i := 0; i < fingerprintStretches && size > 0; i++ {
			if err := reader.Read(values, t, (size-len(values))*i/(fingerprintStretches-1)); err != nil {
				return "", err
			}
			_ = binary.Write(h, binary.LittleEndian, values) // a hash takes everything
		}
	}
	return fmt.Sprintf("%.16x", h.Sum(nil)), nil
}
