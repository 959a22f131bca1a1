package server

import (
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"treepo/sampling"

	"github.com/valyala/fasthttp"
)

const (
	// patience is how long a client may send nothing of its request, or take nothing of its response.
	patience = time.Minute
	// maxAnswers bounds one request, since the server holds them all until the last is done.
	maxAnswers = 1 << 17
	// maxDepth bounds the nesting of a body.
	maxDepth = 64
	// maxValues bounds a body's strings, lists and objects, and maxItems the items of one list or object. Each
	// takes many times its bytes once it is decoded.
	maxValues, maxItems = 1 << 21, 1 << 22
	// A text or a chat may have this many bytes, or maxTokenBytes for each token of the context if that is more.
	// Tokenizing takes some fifty times a text's size.
	maxTextBytes, maxTokenBytes = 4 << 20, 16
	// maxRepeatedLogprobs bounds the prompts' log-probs that a response repeats for each answer after the first.
	maxRepeatedLogprobs = 1 << 24
	// maxRepeatedExperts bounds the experts of the prompts' tokens that a request repeats in the same way.
	maxRepeatedExperts = 1 << 27
	// The trajectories of a tree, and of all the trees of a response that is not streamed, may repeat so many tokens.
	maxRepeatedInTree, maxRepeatedInResponse = 1 << 22, 1 << 25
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
		return &failure{
			status: fasthttp.StatusTooManyRequests, code: "queue_full",
			message: fmt.Sprintf("the server is at its limit of %d %s", q.limit, q.of),
		}
	}
	return nil
}

func (q *quota) give(amount int64) { q.used.Add(-amount) }

// checkShape refuses JSON that nests too deeply or holds too much, for the cost of reading it.
func checkShape(text []byte) error {
	var items [maxDepth + 1]int // so far, at each depth
	depth, values, quoted := 0, 0, false
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case b == '\\':
			i++
		case b == '"' && quoted:
			quoted = false
		case quoted:
		case b == '"':
			quoted = true
			values++
		case (b == '[' || b == '{') && depth == maxDepth:
			return badBody("the body nests more than %d deep; flatten it", maxDepth)
		case b == '[' || b == '{':
			depth++
			values++
			items[depth] = 1
		case b == ']' || b == '}':
			depth = max(0, depth-1)
		case b == ',':
			items[depth]++
		}
		if values > maxValues || items[depth] > maxItems {
			return badBody("the body has over %d texts, lists and objects, or a list of over %d items; split the batch",
				maxValues, maxItems)
		}
	}
	return nil
}

// checkText refuses a text or a chat that no context could hold, before it is tokenized.
func (s *Server) checkText(field string, size int) error {
	if limit := max(maxTextBytes, maxTokenBytes*s.engine.Info().MaxModelLen); size > limit {
		return sampling.Invalid(field, "has %d bytes, over the limit of %d, which is far past the model's "+
			"maximum context length; shorten it", size, limit)
	}
	return nil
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
