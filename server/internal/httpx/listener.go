package httpx

import (
	"net"
	"time"
)

// A Listener makes connections that give up on a client which reads nothing for as long as Patience. A deadline for
// the whole response would cut long streams short.
type Listener struct {
	net.Listener
	Patience time.Duration
}

// Accept returns a connection that [Watch] can watch.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if socket, ok := conn.(*net.TCPConn); ok {
		return patientConn{socket, socket, l.Patience}, err
	}
	return conn, err
}

type patientConn struct {
	net.Conn
	socket   *net.TCPConn
	patience time.Duration
}

func (c patientConn) Write(p []byte) (written int, err error) {
	for n := 0; err == nil && written < len(p); written += n {
		_ = c.SetWriteDeadline(time.Now().Add(c.patience)) // on a closed connection the write fails too
		n, err = c.Conn.Write(p[written:min(len(p), written+1<<18)])
	}
	return written, err
}
