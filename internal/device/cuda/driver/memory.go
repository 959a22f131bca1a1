package driver

import "unsafe"

// An Address is memory as kernels see it. 0 is none.
type Address uintptr

// Memory returns the bytes that the GPU has free, and in all.
func (c *Context) Memory() (free, total int64, err error) {
	err = c.call("cuMemGetInfo_v2", uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, total, err
}

// Allocate returns memory on the GPU, which may hold anything.
func (c *Context) Allocate(bytes int) (a Address, err error) {
	err = c.call("cuMemAlloc_v2", uintptr(unsafe.Pointer(&a)), uintptr(bytes))
	return a, err
}

// Free undoes Allocate.
func (c *Context) Free(a Address) error { return c.call("cuMemFree_v2", uintptr(a)) }

// Pin returns memory on the host that kernels can reach too, at the same address.
func (c *Context) Pin(bytes int) (p unsafe.Pointer, err error) {
	const mapped = 2
	err = c.call("cuMemHostAlloc", uintptr(unsafe.Pointer(&p)), uintptr(bytes), mapped)
	return p, err
}

// Unpin undoes Pin.
func (c *Context) Unpin(a Address) error { return c.call("cuMemFreeHost", uintptr(a)) }

// Upload enqueues a copy from pinned memory, which must not change until it is done.
func (c *Context) Upload(to, from Address, bytes int) error {
	return c.callPlain("cuMemcpyHtoDAsync_v2", uintptr(to), uintptr(from), uintptr(bytes), c.stream)
}

// Download enqueues a copy into pinned memory.
func (c *Context) Download(to, from Address, bytes int) error {
	return c.callPlain("cuMemcpyDtoHAsync_v2", uintptr(to), uintptr(from), uintptr(bytes), c.stream)
}
