// Package child starts processes that can be killed with their descendants, and caps the output that is kept.
package child

import (
	"context"
	"os/exec"
	"time"
)

// Command is [exec.CommandContext] in a new process group. A terminal's signals do not reach the group, and the end of
// ctx kills all of it.
func Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.WaitDelay = time.Second // a process that left the group may hold a pipe open
	isolate(cmd)
	return cmd
}

// A Capped writer keeps its first Limit bytes, and calls Full on each write past them.
type Capped struct {
	Limit int
	Full  func()
	Bytes []byte
}

func (c *Capped) Write(p []byte) (int, error) {
	room := c.Limit - len(c.Bytes)
	c.Bytes = append(c.Bytes, p[:min(room, len(p))]...)
	if len(p) > room {
		c.Full()
	}
	return len(p), nil
}
