// Package mpich is the transport between ranks on CPUs. It opens MPICH's library at run time.
package mpich

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"unsafe"

	"treepo/internal/sys/collective"
	"treepo/internal/sys/dylib"
)

// Variable names the environment variable that gives the library's path.
const Variable = "TREEPO_MPICH"

// MPICH's ABI fixes these.
const (
	commWorld        = 0x44000000
	typeByte         = 0x4c00010d
	errorsReturn     = 0x54000001
	statusesIgnore   = 1
	threadSerialized = 2
	maxErrorString   = 512
	maxVersionString = 8192
)

// pieceBytes bounds one MPI request, so that polling sees the progress of a long message.
const pieceBytes = 1 << 20

// A Transport is a [collective.Transport]. A process can connect one, once.
type Transport struct {
	init, initialized, setHandler, send, receive, testSome, describe, version uintptr

	requests, finished []int32
}

// Load opens the library.
func Load() (t *Transport, err error) {
	names := []string{os.Getenv(Variable)}
	if names[0] == "" {
		names = []string{"libmpich.so.12", "libmpi.so.12"} // Debian's name, and MPICH's own
		if prefix := os.Getenv("CONDA_PREFIX"); prefix != "" {
			names = slices.Insert(names, 0, filepath.Join(prefix, "lib", "libmpi.so.12"))
		}
	}
	if err := setEnvironment(loadSettings()); err != nil {
		return nil, fmt.Errorf("running several ranks needs MPICH: %w", err)
	}
	var library dylib.Library
	for _, name := range names {
		library, err = dylib.Open(name)
		if err == nil {
			break
		}
	}
	t = new(Transport)
	if err == nil {
		err = library.Bind(map[string]*uintptr{
			"MPI_Init_thread": &t.init, "MPI_Initialized": &t.initialized, "MPI_Comm_set_errhandler": &t.setHandler,
			"MPI_Isend": &t.send, "MPI_Irecv": &t.receive, "MPI_Testsome": &t.testSome,
			"MPI_Error_string": &t.describe, "MPI_Get_library_version": &t.version,
		})
	}
	if err == nil {
		err = t.checkMaker()
	}
	if err != nil {
		return nil, fmt.Errorf("several ranks on CPUs need MPICH 4 or later (%w); install it with "+
			"\"apt install libmpich12\" or \"conda install -c conda-forge mpich\", or set %s to its libmpi.so.12",
			err, Variable)
	}
	return t, nil
}

// checkMaker refuses Open MPI, whose ABI differs from MPICH's: its handles are pointers.
func (t *Transport) checkMaker() error {
	text, length := make([]byte, maxVersionString), new(int32)
	dylib.Invoke(t.version, uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(length)))
	if string(text[:len("Open MPI")]) == "Open MPI" {
		return fmt.Errorf("the library is %.20s", dylib.Text(&text[0]))
	}
	return nil
}

// A Bootstrap is what MPICH needs to find the other ranks.
type Bootstrap struct {
	Rank  int
	Nodes []int // each rank's machine, numbered from 0
	// Share is an all-gather: it returns every rank's own.
	Share func(own []byte) ([][]byte, error)
}

// Connect starts MPI. If ctx ends first, the process can only exit.
func (t *Transport) Connect(ctx context.Context, b Bootstrap) error {
	started := new(int32)
	dylib.Invoke(t.initialized, uintptr(unsafe.Pointer(started)))
	if *started != 0 {
		return errors.New("MPI can start only once in a process; start a new process for each run")
	}
	names, err := b.Share([]byte(rand.Text())) // MPICH names its shared memory by the key space
	if err != nil {
		return err
	}
	pair, err := socketPair()
	if err != nil {
		return err
	}
	go servePMI(os.NewFile(uintptr(pair[0]), "pmi"), newKeySpace(b, string(names[0])))
	if err := setEnvironment(initSettings(b, pair[1]), "PMI_PORT", "PMI_ID", "PMIX_RANK"); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		provided := new(int32)
		err := t.check(dylib.Invoke(t.init, 0, 0, threadSerialized, uintptr(unsafe.Pointer(provided))))
		if err == nil {
			err = t.check(dylib.Invoke(t.setHandler, commWorld, errorsReturn))
		}
		if err == nil {
			_, err = b.Share([]byte{0})
		}
		done <- err
	}()
	defer unlinkSharedMemory()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *Transport) check(code uintptr) error {
	if code == 0 {
		return nil
	}
	text, length := make([]byte, maxErrorString), new(int32)
	dylib.Invoke(t.describe, code, uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(length)))
	return fmt.Errorf("MPICH: %s", dylib.Text(&text[0]))
}

// Exchange implements [collective.Transport]. Nothing moves between calls to MPI, so memory need only outlast them.
func (t *Transport) Exchange(ctx context.Context, sends, receives []collective.Message) error {
	defer runtime.KeepAlive([2][]collective.Message{sends, receives})
	t.requests = t.requests[:0]
	if err := t.start(t.receive, receives); err != nil {
		return err
	}
	if err := t.start(t.send, sends); err != nil {
		return err
	}
	left := len(t.requests)
	t.finished = slices.Grow(t.finished[:0], 1+left)[:1+left] // their number, and then their places
	return collective.Poll(ctx, func() (done, moved bool, err error) {
		err = t.check(dylib.Invoke(t.testSome, uintptr(len(t.requests)), uintptr(unsafe.Pointer(&t.requests[0])),
			uintptr(unsafe.Pointer(&t.finished[0])), uintptr(unsafe.Pointer(&t.finished[1])), statusesIgnore))
		left -= int(t.finished[0])
		return left == 0, t.finished[0] > 0, err
	})
}

func (t *Transport) start(function uintptr, messages []collective.Message) error {
	const tag = 0
	for _, m := range messages {
		for piece := range slices.Chunk(m.Host, pieceBytes) {
			t.requests = append(t.requests, 0)
			err := t.check(dylib.Invoke(function, uintptr(unsafe.Pointer(&piece[0])), uintptr(len(piece)), typeByte,
				uintptr(m.Peer), tag, commWorld, uintptr(unsafe.Pointer(&t.requests[len(t.requests)-1]))))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Close implements [collective.Transport]. It leaves MPI running: MPI_Finalize would wait for a rank that is lost.
func (t *Transport) Close() error { return nil }
