// Package sandbox runs untrusted Python programs: under bubblewrap, on a SandboxFusion server, or with no isolation. It
// knows nothing of tests or scores.
package sandbox

import (
	"context"
	"time"
)

// Limits bound one run.
type Limits struct {
	Time        time.Duration
	MemoryMB    int // of each process, and of the files that they write
	Processes   int // and threads
	OutputBytes int // on stdout, and again on stderr
}

// An Outcome is how a program ended.
type Outcome struct {
	Stdout, Stderr    string
	Failed            bool // it did not exit with 0
	TimedOut, Flooded bool // it exceeded Time, or OutputBytes
}

// A Runner runs programs, any number at once. An error is the runner's own failure, or ctx's.
type Runner interface {
	Run(ctx context.Context, program, stdin string) (Outcome, error)
}
