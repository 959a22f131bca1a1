//go:build linux

package sandbox

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const python = "/usr/bin/python3"

var limits = Limits{Time: time.Minute, MemoryMB: 200, Processes: 5, OutputBytes: 1 << 16}

func run(t *testing.T, l Limits, program string) Outcome {
	t.Helper()
	r, err := Bubblewrap(t.Context(), python, l)
	if err != nil {
		t.Fatal(err)
	}
	o, err := r.Run(t.Context(), program, "input")
	if err != nil {
		t.Fatal(err)
	}
	return o
}

// blocked shows that a program fails in the sandbox, and works outside it.
func blocked(t *testing.T, program, cause string) {
	t.Helper()
	if o := run(t, limits, program); !o.Failed || !strings.Contains(o.Stderr, cause) {
		t.Errorf("in the sandbox, %s gives %+v", program, o)
	}
	bare, _ := Bare(python, limits)
	if o, err := bare.Run(t.Context(), program, ""); err != nil || o.Failed {
		t.Errorf("with no sandbox, %s gives %+v, %v", program, o, err)
	}
}

func TestAProgramHasItsInputAndAFreshFolder(t *testing.T) {
	for range 2 {
		o := run(t, limits, "import os; print(input(), os.listdir()); open('left', 'w').close()")
		if o != (Outcome{Stdout: "input []\n"}) {
			t.Errorf("got %+v", o)
		}
	}
}

// survivors counts the processes whose command line has a mark. The kernel may take a moment to end them.
func survivors(mark string) (count int) {
	for range 800 { // less than the 30 s for which a survivor would sleep
		count = 0
		paths, _ := filepath.Glob("/proc/*/cmdline")
		for _, path := range paths {
			if line, _ := os.ReadFile(path); strings.Contains(string(line), mark) {
				count++
			}
		}
		if count == 0 {
			break
		}
		time.Sleep(25 * time.Millisecond)
	}
	return count
}

func TestAnEndlessLoopIsEnded(t *testing.T) {
	l, mark := limits, rand.Text()
	l.Time = time.Second
	o := run(t, l, "import os, signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nos.fork() or os.setsid()\n"+
		"while True: pass # "+mark)
	if !o.TimedOut || survivors(mark) > 0 {
		t.Errorf("got %+v, and %d processes are left", o, survivors(mark))
	}
}

func TestABurstOfForksIsCappedAndLeavesNothing(t *testing.T) {
	mark := rand.Text()
	o := run(t, limits, `import os, time # `+mark+`
started = 0
for _ in range(50):
    try:
        if os.fork() == 0:
            os.setsid()
            time.sleep(30)
            os._exit(0)
        started += 1
    except OSError:
        pass
print(started)`)
	if o != (Outcome{Stdout: "4\n"}) || survivors(mark) > 0 {
		t.Errorf("got %+v, and %d processes are left", o, survivors(mark))
	}
}

func TestMemoryIsCapped(t *testing.T) {
	for program, cause := range map[string]string{
		"x = b'a' * (400 << 20)": "MemoryError",
		"for i in range(40): open(str(i), 'wb').write(bytes(10 << 20))":     "No space left",
		"import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))": "not allowed",
		"open('/dev/shm/x', 'wb').write(bytes(20 << 20))":                   "No space left",
		"open('/dev/x', 'w')": "Read-only", "open('/x', 'w')": "Read-only",
	} {
		if o := run(t, limits, program); !o.Failed || !strings.Contains(o.Stderr, cause) {
			t.Errorf("%s gives %+v", program, o)
		}
	}
}

func TestAFloodOfOutputIsCut(t *testing.T) {
	for _, stream := range []int{1, 2} {
		o := run(t, limits, fmt.Sprintf("import os\nwhile True: os.write(%d, b'x' * 1000)", stream))
		if !o.Flooded || o.TimedOut || len(o.Stdout+o.Stderr) != limits.OutputBytes {
			t.Errorf("flooded %t, timed out %t, with %d bytes", o.Flooded, o.TimedOut, len(o.Stdout+o.Stderr))
		}
	}
}

func TestTheUsersFilesAndVariablesAreHidden(t *testing.T) {
	// Any user may read it, so it is not the change of user that hides it.
	secret, err := os.CreateTemp("", "secret")
	if err != nil || secret.Chmod(0o644) != nil {
		t.Fatal(err)
	}
	defer os.Remove(secret.Name())
	blocked(t, fmt.Sprintf("open(%q).read()", secret.Name()), "FileNotFoundError")
	t.Setenv("SECRET", "x")
	o := run(t, limits, "import os; print('SECRET' in os.environ, os.listdir('/proc'), os.listdir('/proc/self'))")
	if o.Stdout != "False ['self'] ['fd']\n" {
		t.Errorf("got %+v", o)
	}
}

func TestThereIsNoNetwork(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	blocked(t,
		fmt.Sprintf("import socket; socket.create_connection(('127.0.0.1', %d))", listener.Addr().(*net.TCPAddr).Port),
		"ConnectionRefusedError")
}
