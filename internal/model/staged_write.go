package model

import (
	"cmp"
	"io"
	"maps"
	"slices"

	"treepo/internal/model/safetensors"
)

// Scaling returns what checked weights were checked with.
func (s *Staged) Scaling() (alpha float64, stabilized bool) {
	lora := cmp.Or(s.lora, new(LoRA))
	return lora.Alpha, lora.Stabilized
}

// Write writes the tensors as a stream that [Staged.Receive] takes.
func (s *Staged) Write(w io.Writer) error {
	var tensors []safetensors.Tensor
	for _, name := range slices.Sorted(maps.Keys(s.received.Tensors)) {
		tensors = append(tensors, s.received.Tensors[name])
	}
	return safetensors.Copy(w, tensors)
}
