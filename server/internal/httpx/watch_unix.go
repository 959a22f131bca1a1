//go:build unix

package httpx

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"
)

// Watch calls gone if the client closes conn, which fasthttp notices only on a
// write. It waits in the runtime's poller, so an idle watch costs nothing. Call
// stop before conn is read again.
func Watch(conn net.Conn, gone func()) (stop func()) {
	patient, ok := conn.(patientConn)
	if !ok {
		return func() {}
	}
	raw, err := patient.socket.SyscallConn()
	if err != nil || conn.SetReadDeadline(time.Time{}) != nil {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pipelined := false
		err := raw.Read(func(fd uintptr) (settled bool) {
			n, err := peek(int(fd))
			pipelined = err == nil && n > 0
			return !errors.Is(err, syscall.EAGAIN)
		})
		if !pipelined && !errors.Is(err, os.ErrDeadlineExceeded) {
			gone()
		}
	}()
	return func() {
		// These fail only on a closed connection, where the wait has ended too.
		_ = conn.SetReadDeadline(time.Unix(1, 0))
		<-done
		_ = conn.SetReadDeadline(time.Time{})
	}
}

// peek looks at the next byte and leaves it. Go's sockets do not block.
func peek(fd int) (int, error) {
	for {
		n, _, err := syscall.Recvfrom(fd, make([]byte, 1), syscall.MSG_PEEK)
		if !errors.Is(err, syscall.EINTR) {
			return n, err
		}
	}
}
