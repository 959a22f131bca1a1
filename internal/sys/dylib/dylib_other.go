//go:build !(linux && (amd64 || arm64) && !nocuda)

package dylib

import (
	"errors"
	"fmt"
)

// A Library cannot be opened by this build.
type Library uintptr

// Open fails with [errors.ErrUnsupported].
func Open(string) (Library, error) {
	return 0, fmt.Errorf("%w: this build cannot load shared libraries; use a Linux build without the tag nocuda",
		errors.ErrUnsupported)
}

// Find is never reached.
func (Library) Find(string) (uintptr, error) { return 0, errors.ErrUnsupported }

// Call is never reached.
func Call(uintptr, []uintptr) uintptr { return 0 }

// CallForText is never reached.
func CallForText(_, _ uintptr) string { return "" }
