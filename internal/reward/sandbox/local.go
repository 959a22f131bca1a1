package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"treepo/internal/sys/child"
)

// local runs an interpreter on this machine, inside bubblewrap unless that is nil.
type local struct {
	bubblewrap []string
	python     string
	limits     Limits
}

// Bare returns a runner with no sandbox: it limits only time, memory and output.
func Bare(python string, l Limits) (Runner, error) {
	path, err := exec.LookPath(python)
	return local{python: path, limits: l}, err
}

// Hashes are seeded, since the order of a set would otherwise change from run to run. Libraries
// start a thread for each core unless they are told not to.
var environment = []string{
	"PATH=/usr/bin:/bin", "HOME=/tmp", "LC_ALL=C.UTF-8", "PYTHONHASHSEED=0", "OMP_NUM_THREADS=1",
	"OPENBLAS_NUM_THREADS=1",
}

// preamble sets the limits from inside. The kernel counts processes for each user namespace, so there
// the limit on them is this run's alone. Its first process, which is bubblewrap's, counts too.
func (r local) preamble() string {
	limits := fmt.Sprintf(`("AS", %d), ("FSIZE", %[1]d), ("CORE", 0), ("NOFILE", 64), ("CPU", %d)`,
		r.limits.MemoryMB<<20, (int(r.limits.Time.Seconds())+2)*r.limits.Processes)
	if r.bubblewrap != nil {
		limits += fmt.Sprintf(`, ("NPROC", %d)`, r.limits.Processes+1)
	}
	return fmt.Sprintf("import resource as _r; [_r.setrlimit(getattr(_r, 'RLIMIT_' + k), (v, v)) for k, v in [%s]]\n",
		limits)
}

var errTime, errFlood = errors.New("out of time"), errors.New("too much output")

func (r local) Run(parent context.Context, program, stdin string) (Outcome, error) {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, r.limits.Time, errTime)
	defer cancel()

	args := slices.Concat(r.bubblewrap, []string{r.python, "-s", "-B", "-c", r.preamble() + program})
	cmd := child.Command(ctx, args[0], args[1:]...)
	stdout := child.Capped{Limit: r.limits.OutputBytes, Full: func() { stop(errFlood) }}
	stderr := stdout
	cmd.Env = environment
	cmd.Dir = "/"
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if r.bubblewrap != nil {
		child.DropRoot(cmd) // root ignores the limit on processes
	} else if dir, err := os.MkdirTemp("", "treepo-code-"); err != nil {
		return Outcome{}, err
	} else {
		cmd.Dir = dir
		defer os.RemoveAll(dir)
	}

	// bubblewrap dies with the thread that started it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return Outcome{}, err
	}
	_ = cmd.Wait() // the state says it
	if r.bubblewrap == nil {
		_ = cmd.Cancel() // what it left running, if anything
	}
	cause := context.Cause(ctx)
	return Outcome{
		string(stdout.Bytes), string(stderr.Bytes), !cmd.ProcessState.Success(), errors.Is(cause, errTime),
		errors.Is(cause, errFlood),
	}, parent.Err()
}
