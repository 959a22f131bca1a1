//go:build !amd64 || fullprecision

package kernel

func accelerated() []*Set { return nil }
