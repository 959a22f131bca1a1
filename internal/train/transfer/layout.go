package transfer

import (
	"fmt"

	"treepo/internal/model/safetensors"
	"treepo/sampling"
)

// A Layout is how a trainer packs tensors into broadcasts. vLLM changed it in 0.35, and its requests
// look the same under both.
type Layout int

// The layouts.
const (
	// Unknown is taken for Aligned, and the weights are then checked for having been cut in the wrong places.
	Unknown Layout = iota
	// Aligned starts each tensor at a multiple of 16 bytes, and cuts that stream at the buffer's size, inside
	// tensors too. vLLM packs so from 0.35.
	Aligned
	// WholeTensors has no padding, and ends a broadcast with the tensor that takes it past the buffer's size.
	WholeTensors
)

const alignment = 16

// LayoutOf returns the layout of a version of vLLM, such as 0.34 or 0.35.1. An empty version gives [Unknown].
func LayoutOf(version string) (Layout, error) {
	if version == "" {
		return Unknown, nil
	}
	var major, minor uint
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return Unknown, sampling.Invalid("trainer_vllm_version",
			"is %.40q; use the version that \"pip show vllm\" prints on the trainer, such as 0.34", version)
	}
	if major == 0 && minor < 35 {
		return WholeTensors, nil
	}
	return Aligned, nil
}

// A piece is a run of one tensor's bytes in a broadcast.
type piece struct {
	tensor int   // its index in the update
	at     int64 // where it starts in the broadcast
	bytes  int64
}

// A broadcast is one call of NCCL. What lies between its pieces is padding.
type broadcast struct {
	bytes  int64
	pieces []piece
}

func (b *broadcast) add(tensor int, at, bytes int64) {
	b.pieces, b.bytes = append(b.pieces, piece{tensor, at, bytes}), at+bytes
}

func sizeOf(t safetensors.Tensor) int64 { return t.Offsets[1] - t.Offsets[0] }

func alignUp(bytes int64) int64 { return (bytes + alignment - 1) / alignment * alignment }

// cutAligned returns the broadcasts of the [Aligned] layout. The buffer holds at least 16 bytes.
func cutAligned(tensors []safetensors.Tensor, bufferBytes int64) (all []broadcast) {
	capacity := bufferBytes / alignment * alignment
	var open broadcast
	for i, t := range tensors {
		for left := sizeOf(t); left > 0; {
			at := alignUp(open.bytes)
			bytes := min(left, capacity-at)
			open.add(i, at, bytes)
			left -= bytes
			if alignUp(open.bytes) == capacity {
				all, open = append(all, open), broadcast{}
			}
		}
	}
	if open.bytes > 0 {
		all = append(all, open)
	}
	return all
}

// cutWhole returns the broadcasts of the [WholeTensors] layout. With a buffer of 0 bytes, each tensor has its own.
func cutWhole(tensors []safetensors.Tensor, bufferBytes int64) (all []broadcast) {
	var open broadcast
	for i, t := range tensors {
		if sizeOf(t) > 0 {
			open.add(i, open.bytes, sizeOf(t))
		}
		if open.bytes > bufferBytes {
			all, open = append(all, open), broadcast{}
		}
	}
	if open.bytes > 0 {
		all = append(all, open)
	}
	return all
}
