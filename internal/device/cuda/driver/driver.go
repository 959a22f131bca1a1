// Package driver is the part of CUDA's driver API that treepo uses. It opens the driver's
// library at run time, so treepo needs no cgo and no toolkit, and starts without a GPU.
// It knows no kernel.
package driver

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"treepo/internal/device"
	"treepo/internal/sys/dylib"
)

// ErrNoGPU is in the chain of an error that says why this machine has no GPU that treepo can use.
var ErrNoGPU = errors.New("no usable GPU")

// ErrFault is in the chain of an error after which CUDA refuses all work until the process has ended.
var ErrFault = errors.New("a kernel has faulted")

// The oldest that the kernels load on.
const (
	oldestDriver = 12000
	oldestMajor  = 8
)

// A Context is one GPU and one stream of work on it. One goroutine at a time may use it.
type Context struct {
	Name            string
	Major, Minor    int // compute capability
	DriverVersion   int // 12040 is CUDA 12.4
	Multiprocessors int
	SharedBytes     int // the most for a block
	Visible         int // GPUs, this one among them

	library                 dylib.Library
	symbols                 map[string]uintptr
	gpu                     int32
	context, stream, module uintptr
	launch                  launchConfig
	arguments               [6]uintptr
}

// A result is a CUresult other than success.
type result struct {
	call, text string
	code       uintptr
}

func (r *result) Error() string { return fmt.Sprintf("%s: %s (CUDA error %d)", r.call, r.text, r.code) }

func (r *result) Is(target error) bool {
	switch r.code { // as in cuda.h
	case 2:
		return target == device.ErrNoMemory
	case 700, 702, 710, 714, 715, 716, 717, 718, 719:
		return target == ErrFault
	}
	return false
}

// call makes the GPU's context current on this thread, and calls a function of the driver there.
//
//go:uintptrescapes
func (c *Context) call(name string, arguments ...uintptr) error {
	return c.callPlain(name, arguments...)
}

// callPlain allocates nothing, and so takes no pointer into a goroutine's stack.
func (c *Context) callPlain(name string, arguments ...uintptr) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if c.context != 0 {
		if err := c.invoke("cuCtxSetCurrent", append(c.arguments[:0], c.context)); err != nil {
			return err
		}
	}
	return c.invoke(name, append(c.arguments[:0], arguments...))
}

func (c *Context) invoke(name string, arguments []uintptr) (err error) {
	if c.symbols[name] == 0 {
		c.symbols[name], err = c.library.Find(name)
		if err != nil {
			return fmt.Errorf("the NVIDIA driver lacks %s; install version 525 or later", name)
		}
	}
	if code := dylib.Call(c.symbols[name], arguments); code != 0 {
		return &result{name, c.describe(code), code}
	}
	return nil
}

func (c *Context) describe(code uintptr) string {
	var text *byte
	if describe, err := c.library.Find("cuGetErrorString"); err == nil {
		dylib.Invoke(describe, code, uintptr(unsafe.Pointer(&text)))
	}
	return cmp.Or(dylib.Text(text), "unknown error")
}

// Open takes the GPU with this number among the visible ones.
func Open(ordinal int) (*Context, error) {
	c := &Context{symbols: map[string]uintptr{}}
	if err := c.find(ordinal); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoGPU, err)
	}
	var context uintptr
	if err := c.call("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&context)), uintptr(c.gpu)); err != nil {
		return nil, fmt.Errorf("GPU %d (%s) is busy or full; see nvidia-smi for what else uses it: %w",
			ordinal, c.Name, err)
	}
	c.context = context
	const nonBlocking = 1
	if err := c.call("cuStreamCreate", uintptr(unsafe.Pointer(&c.stream)), nonBlocking); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Context) find(ordinal int) (err error) {
	c.library, err = dylib.Open("libcuda.so.1")
	if errors.Is(err, errors.ErrUnsupported) {
		return errors.New("this build has no CUDA back end; use a Linux build without the tag nocuda")
	} else if err != nil {
		return fmt.Errorf("the NVIDIA driver is missing (%w); install it, or start the container with --gpus all", err)
	}
	var version, count int32
	if err := c.call("cuDriverGetVersion", uintptr(unsafe.Pointer(&version))); err != nil {
		return err
	}
	c.DriverVersion = int(version)
	if version < oldestDriver {
		return fmt.Errorf("the NVIDIA driver is for CUDA %d.%d, and treepo needs 12.0; install version 525 or later",
			version/1000, version%1000/10)
	}
	if err := c.call("cuInit", 0); err != nil {
		return fmt.Errorf("the NVIDIA driver does not start; check nvidia-smi and CUDA_VISIBLE_DEVICES: %w", err)
	}
	if err := c.call("cuDeviceGetCount", uintptr(unsafe.Pointer(&count))); err != nil {
		return err
	}
	c.Visible = int(count)
	if ordinal >= int(count) {
		return fmt.Errorf("there is no GPU %d: %d are visible, numbered from 0; check CUDA_VISIBLE_DEVICES",
			ordinal, count)
	}
	if err := c.call("cuDeviceGet", uintptr(unsafe.Pointer(&c.gpu)), uintptr(ordinal)); err != nil {
		return err
	}
	var name [256]byte
	err = c.call("cuDeviceGetName", uintptr(unsafe.Pointer(&name)), uintptr(len(name)-1), uintptr(c.gpu))
	c.Name = dylib.Text(&name[0])
	for attribute, into := range map[uintptr]*int{
		16: &c.Multiprocessors, 75: &c.Major, 76: &c.Minor, 97: &c.SharedBytes,
	} {
		var value int32
		err = errors.Join(err,
			c.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&value)), attribute, uintptr(c.gpu)))
		*into = int(value)
	}
	if err == nil && c.Major < oldestMajor {
		return fmt.Errorf("%s has compute capability %d.%d, and bf16 needs 8.0; use an A100, an RTX 30 or a later GPU",
			c.Name, c.Major, c.Minor)
	}
	return err
}

// Count returns the number of GPUs that are visible, or 0 if the first is not usable.
func Count() int {
	c := &Context{symbols: map[string]uintptr{}}
	if c.find(0) != nil {
		return 0
	}
	return c.Visible
}

// Within runs a function that calls another library, with the GPU's context current on its thread.
func (c *Context) Within(run func(stream uintptr) error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.invoke("cuCtxSetCurrent", append(c.arguments[:0], c.context)); err != nil {
		return err
	}
	return run(c.stream)
}

// Idle reports whether the stream has done its work.
func (c *Context) Idle() (bool, error) {
	const notReady = 600
	err := c.callPlain("cuStreamQuery", c.stream)
	if r, ok := errors.AsType[*result](err); ok && r.code == notReady {
		return false, nil
	}
	return err == nil, err
}

// Synchronize waits for the stream's work.
func (c *Context) Synchronize() error { return c.callPlain("cuStreamSynchronize", c.stream) }

// Close gives the GPU back. Memory and graphs must have been freed.
func (c *Context) Close() (err error) {
	if c.module != 0 {
		err = c.call("cuModuleUnload", c.module)
	}
	if c.stream != 0 {
		err = errors.Join(err, c.call("cuStreamDestroy_v2", c.stream))
	}
	return errors.Join(err, c.call("cuDevicePrimaryCtxRelease_v2", uintptr(c.gpu)))
}
