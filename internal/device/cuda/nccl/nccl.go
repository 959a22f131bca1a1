// Package nccl is the transport between ranks on GPUs, and the receiving end of vLLM's weight transfer.
// It opens NCCL's library at run time. No call blocks, so a lost rank cannot hold this one.
package nccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"treepo/internal/device/cuda/driver"
	"treepo/internal/sys/collective"
	"treepo/internal/sys/dylib"
)

// Variable names the environment variable that gives the library's path.
const Variable = "TREEPO_NCCL"

// These are nccl.h's.
const (
	inProgress  = 7
	typeUint8   = 1
	typeFloat32 = 7
	opSum       = 0
	magic       = 0xcafebeef
	oldest      = 22300 // that has ncclCommInitRankScalable
)

// An ID names a communicator, and says where its first rank listens.
type ID [128]byte

// config is ncclConfig_t as version 2.14 had it, which later ones still read.
type config struct {
	size           uintptr
	magic, version uint32
	blocking, next int32
}

// A Library is NCCL's functions.
type Library struct {
	Version string // such as 2.30.7

	version, newID, init, state, abort, describe, lastError uintptr
	begin, end, send, receive, broadcast, allReduce         uintptr
}

// Load opens the library.
func Load() (*Library, error) {
	l, version := new(Library), new(int32)
	library, err := dylib.Open(cmp.Or(os.Getenv(Variable), "libnccl.so.2"))
	if err == nil {
		err = library.Bind(map[string]*uintptr{"ncclGetVersion": &l.version})
	}
	if err == nil {
		dylib.Invoke(l.version, uintptr(unsafe.Pointer(version)))
		l.Version = fmt.Sprintf("%d.%d.%d", *version/10000, *version/100%100, *version%100)
		err = library.Bind(map[string]*uintptr{
			"ncclGetUniqueId": &l.newID, "ncclCommInitRankScalable": &l.init, "ncclCommGetAsyncError": &l.state,
			"ncclCommAbort": &l.abort, "ncclGetErrorString": &l.describe, "ncclGetLastError": &l.lastError,
			"ncclGroupStart": &l.begin, "ncclGroupEnd": &l.end, "ncclSend": &l.send, "ncclRecv": &l.receive,
			"ncclBroadcast": &l.broadcast, "ncclAllReduce": &l.allReduce,
		})
	}
	if *version > 0 && *version < oldest {
		err = fmt.Errorf("its version is %s", l.Version)
	}
	if err != nil {
		return nil, fmt.Errorf("GPUs need NCCL 2.23 or later to reach each other (%w); install it with "+
			"\"pip install nvidia-nccl-cu12\" or \"conda install -c conda-forge nccl\", and set %s to its "+
			"libnccl.so.2; to take weights from an outside trainer, name the one that its PyTorch loads", err, Variable)
	}
	return l, nil
}

// A failure is an error that NCCL itself reports.
type failure struct{ error }

func (l *Library) check(code uintptr) error {
	if code == 0 || code == inProgress {
		return nil
	}
	return failure{fmt.Errorf("NCCL: %s (%s); NCCL_DEBUG=WARN says more",
		dylib.CallForText(l.describe, code), dylib.CallForText(l.lastError, 0))}
}

// NewID is for the first rank, which gives the result to the others.
func (l *Library) NewID() (ID, error) {
	id := new(ID)
	err := l.check(dylib.Invoke(l.newID, uintptr(unsafe.Pointer(id))))
	return *id, err
}

// A Communicator is a [collective.Transport] on one GPU, with a stream of its own.
type Communicator struct {
	*Library
	gpu     *driver.Context
	handle  uintptr
	staging staging

	// NCCL reads these after the call that takes them has returned.
	id     ID
	config config
}

// Connect returns once all ranks have called it.
func (l *Library) Connect(ctx context.Context, ordinal int, id ID, rank, size int) (*Communicator, error) {
	gpu, err := driver.Open(ordinal)
	if err != nil {
		return nil, err
	}
	c := &Communicator{Library: l, gpu: gpu, id: id, staging: staging{gpu: gpu}}
	c.config = config{size: unsafe.Sizeof(config{}), magic: magic, version: 21400, next: math.MinInt32}
	err = c.run(ctx, func(uintptr) uintptr {
		return dylib.Invoke(l.init, uintptr(unsafe.Pointer(&c.handle)), uintptr(size), uintptr(rank), 1,
			uintptr(unsafe.Pointer(&c.id)), uintptr(unsafe.Pointer(&c.config)))
	})
	if err != nil {
		return nil, errors.Join(l.explainVersion(err), c.Close())
	}
	return c, nil
}

// explainVersion names the likeliest cause of a failure to connect: NCCL refuses ranks whose versions differ.
func (l *Library) explainVersion(err error) error {
	if !errors.As(err, new(failure)) {
		return err
	}
	return fmt.Errorf("%w; treepo has loaded NCCL %s here, and all ranks need exactly one version, so set %s to the "+
		"same libnccl.so.2 for all; a trainer's PyTorch has it in site-packages/nvidia/nccl/lib",
		err, l.Version, Variable)
}

// run makes a call, and waits until NCCL has enqueued its work and the stream has done it.
func (c *Communicator) run(ctx context.Context, call func(stream uintptr) (code uintptr)) error {
	if err := c.gpu.Within(func(stream uintptr) error { return c.check(call(stream)) }); err != nil {
		return err
	}
	state := new(int32)
	return collective.Poll(ctx, func() (done, moved bool, err error) {
		err = c.check(dylib.Invoke(c.state, c.handle, uintptr(unsafe.Pointer(state))))
		err = cmp.Or(err, c.check(uintptr(*state)))
		if err == nil && *state != inProgress {
			done, err = c.gpu.Idle()
		}
		return done, false, err
	})
}

// Exchange implements [collective.Transport]. The host's memory goes by way of the GPU's, a piece of each message
// at a time.
func (c *Communicator) Exchange(ctx context.Context, sends, receives []collective.Message) error {
	for piece := 0; ; piece++ {
		out, in := pieces(sends, piece), pieces(receives, piece)
		if len(out)+len(in) == 0 {
			return nil
		}
		if err := c.staging.upload(out, in); err != nil {
			return err
		}
		if err := c.run(ctx, func(stream uintptr) uintptr { return c.group(stream, out, in) }); err != nil {
			return err
		}
		if err := c.staging.download(in); err != nil {
			return err
		}
	}
}

func (c *Communicator) group(stream uintptr, sends, receives []collective.Message) (code uintptr) {
	keep := func(result uintptr) {
		if code == 0 || code == inProgress {
			code = result
		}
	}
	keep(dylib.Invoke(c.begin))
	for _, m := range sends {
		keep(dylib.Invoke(c.send, m.Address, uintptr(m.Bytes), typeUint8, uintptr(m.Peer), c.handle, stream))
	}
	for _, m := range receives {
		keep(dylib.Invoke(c.receive, m.Address, uintptr(m.Bytes), typeUint8, uintptr(m.Peer), c.handle, stream))
	}
	keep(dylib.Invoke(c.end))
	return code
}

// drop ends whatever is under way, and waits for no other rank.
func (c *Communicator) drop() error {
	handle := c.handle
	if handle == 0 {
		return nil
	}
	c.handle = 0
	return c.gpu.Within(func(uintptr) error { return c.check(dylib.Invoke(c.abort, handle)) })
}

// Close implements [collective.Transport].
func (c *Communicator) Close() error { return errors.Join(c.drop(), c.staging.free(), c.gpu.Close()) }
