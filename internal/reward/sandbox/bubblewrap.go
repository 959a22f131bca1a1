package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// sharedMemoryBytes is room for the locks and the arrays of multiprocessing.
const sharedMemoryBytes = 16 << 20

// Bubblewrap returns a runner whose programs have no network, see only the system's and the interpreter's
// programs and libraries, and write only to a /tmp of their own. It fails unless a trial shows that the limits hold.
func Bubblewrap(ctx context.Context, python string, l Limits) (Runner, error) {
	bwrap, err := exec.LookPath("bwrap")
	if err != nil {
		return nil, errors.New("bubblewrap's bwrap is not on the PATH")
	}
	out, err := exec.CommandContext(ctx, python, "-I", "-c", `import sys; `+
		`print(sys.executable, sys.prefix, sys.base_prefix, sep="\n")`).Output()
	paths := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil || len(paths) != 3 {
		return nil, errors.Join(fmt.Errorf("%s does not run as Python", python), err)
	}
	args := []string{bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session",
		"--hostname", "sandbox",
		"--dev", "/dev", "--size", strconv.Itoa(l.MemoryMB << 20), "--tmpfs", "/tmp", "--chdir", "/tmp",
		"--size", strconv.Itoa(sharedMemoryBytes), "--tmpfs", "/dev/shm",
		// /dev/stdin leads here. A container may not mount /proc, so the program's input is a file by this name.
		"--symlink", "/tmp/.stdin", "/proc/self/fd/0"}
	// Not all of /usr: containers keep the user's own work in /usr/src.
	for _, prefix := range []string{"/", "/usr", "/usr/local", paths[2], paths[1]} {
		for _, name := range []string{"bin", "lib", "lib64", "pyvenv.cfg"} {
			path := filepath.Join(prefix, name)
			if _, err := os.Stat(path); err == nil {
				args = append(args, "--ro-bind", path, path)
			}
		}
	}
	args = append(args, "--ro-bind-try", "/etc/alternatives", "/etc/alternatives", "--ro-bind-try",
		"/etc/ld.so.cache", "/etc/ld.so.cache",
		"--remount-ro", "/dev", "--remount-ro", "/", "--")
	r := local{args, paths[0], l}
	return r, r.try(ctx)
}

// forkTwice ends with 0 if it can start one more process, and not two.
const forkTwice = `import os, signal, sys
for n in range(2):
    try:
        if os.fork() == 0:
            signal.pause()
    except OSError:
        sys.exit(0 if n else "the kernel counts other processes against the limit; it needs Linux 5.14 or later")
sys.exit("the limit on processes has no effect")`

func (r local) try(ctx context.Context) error {
	r.limits.Processes, r.limits.Time, r.limits.OutputBytes = 2, 30*time.Second, 1<<12
	o, err := r.Run(ctx, forkTwice, "")
	if err == nil && o.Failed {
		err = errors.New(strings.TrimSpace(o.Stderr))
	}
	if err != nil {
		return fmt.Errorf("a test run of %s under bubblewrap failed (%w); it needs bubblewrap 0.8 or later and user "+
			"namespaces, and if treepo runs as root, the user nobody must be able to run bwrap and Python",
			r.python, err)
	}
	return nil
}
