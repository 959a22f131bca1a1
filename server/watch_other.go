//go:build !unix

package server

import "net"

// watch cannot peek at a socket on this system. A client that has left is
// noticed only when a stream next writes to it.
func watch(net.Conn, func()) (stop func()) { return func() {} }
