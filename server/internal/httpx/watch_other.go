//go:build !unix

package httpx

import "net"

// Watch cannot peek at a socket on this system. A client that has left is
// noticed only when a stream next writes to it.
func Watch(net.Conn, func()) (stop func()) { return func() {} }
