// Package badinput marks the errors that a user can cure by changing a flag, a config key or a file.
// The command line exits with status 2 for them, and with 1 for any other failure.
package badinput

import (
	"errors"
	"fmt"
)

// Err is in the chain of every marked error.
var Err = errors.New("bad input")

type marked struct{ error }

func (m marked) Unwrap() []error { return []error{m.error, Err} }

// Mark returns err with [Err] in its chain and its message unchanged. It returns nil for nil.
func Mark(err error) error {
	if err == nil {
		return nil
	}
	return marked{err}
}

// Errorf is [fmt.Errorf] for a marked error.
func Errorf(format string, args ...any) error { return Mark(fmt.Errorf(format, args...)) }
