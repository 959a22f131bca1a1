//go:build !linux

package cluster

func cpuMask() []byte { return nil }
