//go:build !fullprecision

package kernel

import "golang.org/x/sys/cpu"

// hasBF16 has a file of its own, which `make test-bf16` replaces when it runs the
// bf16 kernels with VDPBF16PS spelt out in other instructions.
func hasBF16() bool { return cpu.X86.HasAVX512BF16 }
