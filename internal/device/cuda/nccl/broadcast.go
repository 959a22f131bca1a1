package nccl

import (
	"context"
	"errors"
	"io"

	"treepo/internal/device/cuda/driver"
	"treepo/internal/sys/dylib"
)

// WarmUp takes part in the all-reduce of one float32 with which vLLM's communicators begin.
func (c *Communicator) WarmUp(ctx context.Context) error {
	if err := c.staging.grow(4); err != nil {
		return err
	}
	clear(c.staging.host)
	at := c.staging.onGPU
	if err := c.gpu.Upload(at, c.staging.pinned(0), 4); err != nil {
		return err
	}
	return c.run(ctx, func(stream uintptr) uintptr {
		return dylib.Invoke(c.allReduce, uintptr(at), uintptr(at), 1, typeFloat32, opSum, c.handle, stream)
	})
}

// Receive takes a broadcast from the rank source, and writes its bytes. The GPU holds all of them meanwhile.
// After an error the communicator is closed.
func (c *Communicator) Receive(ctx context.Context, source, bytes int, to io.Writer) error {
	const step = 16 << 20
	at, err := c.gpu.Allocate(bytes)
	if err != nil {
		return errors.Join(err, c.Close())
	}
	err = c.staging.grow(min(step, bytes))
	if err == nil {
		err = c.run(ctx, func(stream uintptr) uintptr {
			return dylib.Invoke(c.broadcast, uintptr(at), uintptr(at), uintptr(bytes), typeUint8, uintptr(source),
				c.handle, stream)
		})
	}
	for from := 0; err == nil && from < bytes; from += step {
		piece := c.staging.host[:min(step, bytes-from)]
		err = c.staging.fetch(piece, at+driver.Address(from))
		if err == nil {
			_, err = to.Write(piece)
		}
	}
	if err != nil { // the memory cannot be freed while a kernel waits to fill it
		return errors.Join(err, c.drop(), c.gpu.Free(at), c.Close())
	}
	return c.gpu.Free(at)
}
