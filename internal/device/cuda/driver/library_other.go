//go:build !(linux && (amd64 || arm64) && !nocuda)

package driver

import "errors"

type library struct{}

func openLibrary() (library, error) {
	return library{}, errors.New("this build has no CUDA back end; use a Linux build without the tag nocuda")
}

func (library) find(string) (uintptr, error) { return 0, errors.ErrUnsupported }

func (library) call(uintptr, []uintptr) uintptr { return 0 }
