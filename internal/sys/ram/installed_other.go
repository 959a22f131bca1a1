//go:build !darwin

package ram

func installed() int64 { return 0 }
