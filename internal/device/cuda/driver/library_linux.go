//go:build linux && (amd64 || arm64) && !nocuda

package driver

import (
	"fmt"

	"github.com/ebitengine/purego"
)

type library uintptr

func openLibrary() (library, error) {
	handle, err := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW)
	if err != nil {
		return 0, fmt.Errorf("the NVIDIA driver is missing (%w); install it, or start the container with --gpus all",
			err)
	}
	return library(handle), nil
}

func (l library) find(name string) (uintptr, error) { return purego.Dlsym(uintptr(l), name) }

func (library) call(function uintptr, arguments []uintptr) uintptr {
	code, _, _ := purego.SyscallN(function, arguments...)
	return uintptr(uint32(code))
}
