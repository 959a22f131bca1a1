//go:build !(amd64 || arm64) || fullprecision

package kernel

func accelerated() []*Set { return nil }
