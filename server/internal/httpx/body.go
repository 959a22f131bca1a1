package httpx

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"treepo/internal/sys/ram"

	"github.com/valyala/fasthttp"
)

// A Quota is a resource of which the requests in progress share a fixed amount.
type Quota struct {
	Limit int64
	Of    string // ends the error's message: what is counted, and how to get more
	Used  atomic.Int64
}

// Take refuses an amount that does not fit, unless nothing else is taken. After it succeeds, call Give.
func (q *Quota) Take(amount int64) error {
	if used := q.Used.Add(amount); used > q.Limit && used > amount {
		q.Give(amount)
		return Busyf("the server is at its limit of %d %s", q.Limit, q.Of)
	}
	return nil
}

// Give returns what Take has taken.
func (q *Quota) Give(amount int64) { q.Used.Add(-amount) }

// Bodies reads request bodies, within a limit on each and a quota for all that are in memory at once.
type Bodies struct {
	Quota
	maxSize  ram.Bytes
	patience time.Duration
}

// NewBodies takes bodies of up to maxSize, from clients that never send nothing for as long as patience.
func NewBodies(maxSize ram.Bytes, patience time.Duration) *Bodies {
	const held = 8 // bodies of the largest size
	b := &Bodies{maxSize: maxSize, patience: patience}
	b.Limit, b.Of = held*int64(max(min(maxSize, 1<<50), 64<<20)), "bytes of requests; try again"
	return b
}

// A bodyReader lets a body take any time so long as it keeps coming.
type bodyReader struct {
	c        *fasthttp.RequestCtx
	patience time.Duration
}

// Stream returns a request's body, with no limit on its size.
func (b *Bodies) Stream(c *fasthttp.RequestCtx) io.Reader { return &bodyReader{c, b.patience} }

func (b *bodyReader) Read(p []byte) (n int, err error) {
	if b.c.RequestBodyStream() == nil {
		return 0, io.EOF
	}
	_ = b.c.SetReadDeadline(time.Now().Add(b.patience)) // on a closed connection the read fails too
	n, err = b.c.RequestBodyStream().Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.c.SetConnectionClose()
	}
	return n, err
}

// A meteredBody counts what it reads against the server's quota, until the request ends.
type meteredBody struct {
	io.Reader
	quota *Quota
	taken int64
}

func (m *meteredBody) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if full := m.quota.Take(int64(n)); full != nil {
		return 0, full
	}
	m.taken += int64(n)
	return n, err
}

// Close is called by fasthttp, once the response has been sent.
func (m *meteredBody) Close() error {
	m.quota.Give(m.taken)
	m.taken = 0
	return nil
}

// Read returns a request's whole body.
func (b *Bodies) Read(c *fasthttp.RequestCtx) ([]byte, error) { return b.ReadStream(c, b.Stream(c)) }

// ReadStream is Read for a caller that has wrapped the body's [Bodies.Stream].
func (b *Bodies) ReadStream(c *fasthttp.RequestCtx, stream io.Reader) ([]byte, error) {
	limit, declared := int64(b.maxSize), int64(c.Request.Header.ContentLength())
	var body []byte
	var err error
	if declared <= limit {
		metered := &meteredBody{Reader: io.LimitReader(stream, limit+1), quota: &b.Quota}
		c.SetUserValue(metered, metered)
		body, err = io.ReadAll(metered)
	}
	if _, full := errors.AsType[*Error](err); full {
		return nil, err
	}
	switch size := int64(len(body)); {
	case max(size, declared) > limit:
		return nil, Errorf(fasthttp.StatusRequestEntityTooLarge,
			"the body is over %v; split the batch, or raise the server's --max-request-size", b.maxSize)
	case err != nil || size < declared:
		return nil, badBody("the body broke off after %d bytes; send it again", size)
	}
	return body, nil
}

// DiscardBody reads, for a moment, what is left of a refused request. Most clients
// finish sending before they listen, and would see a reset in place of the answer.
func DiscardBody(c *fasthttp.RequestCtx) {
	stream := c.RequestBodyStream()
	if stream != nil && !c.Response.ConnectionClose() && c.SetReadDeadline(time.Now().Add(2*time.Second)) == nil {
		if _, err := io.Copy(io.Discard, stream); err != nil {
			c.SetConnectionClose()
		}
	}
}
