package driver

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// A Function is a kernel of the loaded module.
type Function uintptr

// Load loads a fatbin as the context's one module.
func (c *Context) Load(fatbin []byte) error {
	aligned := make([]uint64, len(fatbin)/8+1)
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&aligned[0])), len(fatbin)), fatbin)
	err := c.call("cuModuleLoadData", uintptr(unsafe.Pointer(&c.module)), uintptr(unsafe.Pointer(&aligned[0])))
	if err != nil {
		return fmt.Errorf("the kernels do not load on %s; "+
			"Blackwell needs NVIDIA's driver 570, and a newer GPU 575 or later: %w", c.Name, err)
	}
	return nil
}

// Function finds a kernel, and allows it all the shared memory that a block can have.
func (c *Context) Function(name string) (f Function, err error) {
	text := append([]byte(name), 0)
	if err := c.call("cuModuleGetFunction", uintptr(unsafe.Pointer(&f)), c.module,
		uintptr(unsafe.Pointer(&text[0]))); err != nil {
		return 0, fmt.Errorf("kernel %s: %w", name, err)
	}
	// With one split between shared memory and L1 for all, any two kernels can share a multiprocessor.
	const mostShared, preferredSplit = 8, 9
	return f, errors.Join(
		c.call("cuFuncSetAttribute", uintptr(f), mostShared, uintptr(c.SharedBytes)),
		c.call("cuFuncSetAttribute", uintptr(f), preferredSplit, 100))
}

// A Shape is a launch's blocks in x and y, and what each has.
type Shape struct{ X, Y, Threads, SharedBytes int }

// launchConfig is a CUlaunchConfig, and then what it and the launch point to.
type launchConfig struct {
	grid, block    [3]uint32
	sharedBytes    uint32
	stream         uintptr
	attributes     *[9]uint64
	attributeCount uint32

	attribute     [9]uint64
	extra         [5]uintptr
	argumentBytes uintptr
	arguments     [64]uint64
}

// Launch enqueues a kernel. Its arguments are packed as a C struct is, with no padding at
// the end. An early kernel may start before the one before it has ended, and must wait for it.
func (c *Context) Launch(f Function, s Shape, arguments []byte, early bool) error {
	const (
		programmaticSerialization = 6
		bufferPointer, bufferSize = 1, 2
	)
	l := &c.launch
	l.grid = [3]uint32{uint32(s.X), uint32(s.Y), 1}
	l.block = [3]uint32{uint32(s.Threads), 1, 1}
	l.sharedBytes = uint32(s.SharedBytes)
	l.stream, l.attributes, l.attributeCount = c.stream, &l.attribute, 0
	if early {
		l.attribute[0], l.attribute[1], l.attributeCount = programmaticSerialization, 1, 1
	}
	l.argumentBytes = uintptr(copy(unsafe.Slice((*byte)(unsafe.Pointer(&l.arguments)), unsafe.Sizeof(l.arguments)),
		arguments))
	// A Context is on the heap, where Go does not move it.
	l.extra = [5]uintptr{
		bufferPointer, uintptr(unsafe.Pointer(&l.arguments)), bufferSize, uintptr(unsafe.Pointer(&l.argumentBytes)),
	}
	return c.callPlain("cuLaunchKernelEx", uintptr(unsafe.Pointer(l)), uintptr(f), 0, uintptr(unsafe.Pointer(&l.extra)))
}

// A Graph is launches that one call replays.
type Graph uintptr

// Capture records what launch enqueues, and runs none of it.
func (c *Context) Capture(launch func() error) (g Graph, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const threadLocal = 1
	if err := c.call("cuStreamBeginCapture_v2", c.stream, threadLocal); err != nil {
		return 0, err
	}
	var plan uintptr
	if err := errors.Join(launch(),
		c.call("cuStreamEndCapture", c.stream, uintptr(unsafe.Pointer(&plan)))); err != nil {
		return 0, err
	}
	err = c.call("cuGraphInstantiateWithFlags", uintptr(unsafe.Pointer(&g)), plan, 0)
	return g, errors.Join(err, c.call("cuGraphDestroy", plan))
}

// Replay enqueues a graph.
func (c *Context) Replay(g Graph) error { return c.callPlain("cuGraphLaunch", uintptr(g), c.stream) }

// Destroy frees a graph.
func (c *Context) Destroy(g Graph) error { return c.call("cuGraphExecDestroy", uintptr(g)) }
