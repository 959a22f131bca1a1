package server

import (
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
)

const (
	// patience is how long a client may send nothing of its request, or take nothing of its response.
	patience = time.Minute
	// maxAnswers bounds one request, since the server holds them all until the last is done.
	maxAnswers = 1 << 17
	// maxDepth bounds the nesting of a body.
	maxDepth = 64
	// heldBodies of the largest size may be in memory at once.
	heldBodies = 8
)

// A quota is something of which the requests in progress share a fixed amount.
type quota struct {
	limit int64
	of    string // what it counts, and how to get more
	used  atomic.Int64
}

// take refuses what does not fit. Call give with the same amount, unless it has refused.
func (q *quota) take(c *fasthttp.RequestCtx, amount int64) error {
	if used := q.used.Add(amount); used > q.limit && used > amount {
		q.give(amount)
		c.Response.Header.Set(fasthttp.HeaderRetryAfter, "1")
		return &failure{status: fasthttp.StatusTooManyRequests, code: "queue_full", message: fmt.Sprintf("the server is at its limit of %d %s", q.limit, q.of)}
	}
	return nil
}

func (q *quota) give(amount int64) { q.used.Add(-amount) }

// tooDeep reports whether JSON nests more than maxDepth.
func tooDeep(text []byte) bool {
	depth, quoted := 0, false
	for i := 0; i < len(text) && depth <= maxDepth; i++ {
		switch b := text[i]; {
		case b == '\\':
			i++
		case b == '"':
			quoted = !quoted
		case !quoted && (b == '[' || b == '{'):
			depth++
		case !quoted && (b == ']' || b == '}'):
			depth--
		}
	}
	return depth > maxDepth
}

// A patientListener's connections give up on a client that stops reading. A limit on the
// whole response would cut long streams.
type patientListener struct {
	net.Listener
	patience time.Duration
}

func (l patientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if socket, ok := conn.(*net.TCPConn); ok {
		return patientConn{socket, socket, l.patience}, err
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
