// Package jsonpointer follows a JSON Schema's references within its own document, such as #/$defs/Name.
package jsonpointer

import (
	"net/url"
	"strings"

	"github.com/tidwall/gjson"
)

// Steps returns the keys on the way from the root to a reference, and false if that lies in another document.
func Steps(ref string) (steps []string, ok bool) {
	pointer, err := url.PathUnescape(ref)
	steps = strings.Split(pointer, "/")
	for i, step := range steps {
		steps[i] = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
	}
	return steps[1:], err == nil && steps[0] == "#"
}

// Resolve returns the value that a reference points to. If there is none, the result does not exist.
func Resolve(root gjson.Result, ref string) gjson.Result {
	steps, ok := Steps(ref)
	if !ok {
		return gjson.Result{}
	}
	for _, step := range steps {
		root = root.Get(gjson.Escape(step))
	}
	return root
}
