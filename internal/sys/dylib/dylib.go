// Package dylib calls C libraries that are opened at run time, so that treepo needs no cgo and starts without them.
package dylib

import "unsafe"

// Text returns a C string.
func Text(text *byte) string {
	n := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(text, n))
}

// Bind finds functions by name, and fails at the first that the library lacks.
func (l Library) Bind(functions map[string]*uintptr) (err error) {
	for name, into := range functions {
		*into, err = l.Find(name)
		if err != nil {
			return err
		}
	}
	return nil
}

// Invoke is [Call] for arguments that may point to Go's memory.
//
//go:uintptrescapes
func Invoke(function uintptr, arguments ...uintptr) uintptr { return Call(function, arguments) }
