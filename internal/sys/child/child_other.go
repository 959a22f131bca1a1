//go:build !unix

package child

import "os/exec"

func isolate(*exec.Cmd) {}

// DropRoot does nothing where there is no root.
func DropRoot(*exec.Cmd) {}

// Freeze does nothing where there are no signals.
func Freeze(*exec.Cmd, bool) {}
