package ranks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"treepo/internal/sys/child"
)

// Grace is how long a rank has to end by itself once the run has failed.
const Grace = 10 * time.Second

// A Failure is the end of the first rank that did not succeed.
type Failure struct {
	Rank int
	*exec.ExitError
}

func (f *Failure) Error() string { return fmt.Sprintf("rank %d has ended (%v)", f.Rank, f.ExitError) }

// Supervise starts size ranks of this program, and returns when all have exited. The end of ctx sends them SIGTERM. If
// one fails, the ranks that outlast [Grace] are killed. Only rank 0 writes to the standard output.
func Supervise(ctx context.Context, size int, args, environment []string) (first error) {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	life, kill := context.WithCancel(context.Background())
	defer kill()
	ended, running := make(chan error), 0
	for ; running < size; running++ {
		rank, cmd := running, child.Command(life, program, args...)
		cmd.Env = append(append(os.Environ(), environment...),
			fmt.Sprintf("%s=%d", rankVariable, rank), fmt.Sprintf("%s=%d", sizeVariable, size))
		cmd.Stderr = os.Stderr
		if rank == 0 {
			cmd.Stdout = os.Stdout
		}
		_, first = cmd.StdinPipe() // see FollowSupervisor
		if first == nil {
			first = cmd.Start()
		}
		if first != nil {
			kill()
			break
		}
		defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })() // it may have ended
		go func() {
			err := cmd.Wait()
			_ = cmd.Cancel() // whatever it has left in its process group
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				err = &Failure{rank, exit}
			}
			ended <- err
		}()
	}
	for ; running > 0; running-- {
		if err := <-ended; err != nil && first == nil {
			first = err
			defer time.AfterFunc(Grace, kill).Stop()
		}
	}
	return first
}

// FollowSupervisor ends a supervised rank as soon as its supervisor has ended, and so closed its standard input.
func FollowSupervisor() {
	_, _ = io.Copy(io.Discard, os.Stdin) // an error means the same
	os.Exit(1)
}
