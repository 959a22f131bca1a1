package httpx

import (
	"bytes"
	"errors"
	"io"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"treepo/internal/options"
	"treepo/internal/sys/ram"
	"treepo/sampling"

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

// NewBodies accepts bodies of up to maxSize, and gives up on a client that sends nothing for as long as patience.
func NewBodies(maxSize ram.Bytes, patience time.Duration) *Bodies {
	const held = 8 // bodies of the largest size
	b := &Bodies{maxSize: maxSize, patience: patience}
	b.Limit, b.Of = held*int64(max(min(maxSize, 1<<50), 64<<20)), "bytes of requests; try again"
	return b
}

// A bodyReader has a deadline for each read, so that a large upload may take any time while it makes progress.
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

// Read returns the whole of a request's [Bodies.Stream], which the caller may have wrapped.
func (b *Bodies) Read(c *fasthttp.RequestCtx, stream io.Reader) ([]byte, error) {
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

// DiscardBody reads, for up to 2 s, what is left of a refused request. Most clients
// finish sending before they listen, and would see a reset in place of the answer.
func DiscardBody(c *fasthttp.RequestCtx) {
	stream := c.RequestBodyStream()
	if stream != nil && !c.Response.ConnectionClose() && c.SetReadDeadline(time.Now().Add(2*time.Second)) == nil {
		if _, err := io.Copy(io.Discard, stream); err != nil {
			c.SetConnectionClose()
		}
	}
}

const (
	// maxDepth bounds the nesting of a body.
	maxDepth = 64
	// maxValues bounds a body's strings, lists and objects, and maxItems the items of one list or object.
	// A decoded value takes many times the memory of its text.
	maxValues, maxItems = 1 << 21, 1 << 22
)

// DecodeJSON reads a body into request, which holds the defaults. An empty body leaves them.
// other decides on the fields that request lacks.
func DecodeJSON(body []byte, request any, other options.Other) error {
	if err := CheckShape(body); err != nil || len(body) == 0 {
		return err
	}
	// encoding/json would replace the bad bytes, and so silently change the prompt.
	if !utf8.Valid(body) {
		return badBody("the body is not UTF-8; send JSON in UTF-8, uncompressed")
	}
	err := options.Of(request).DecodeJSON(bytes.TrimPrefix(body, []byte("\ufeff")), other)
	if _, named := errors.AsType[*sampling.FieldError](err); err == nil || named {
		return err
	}
	return badBody("the body must be a JSON object: %v", err)
}

// DecodeQuery reads the URL's query into q, which holds the defaults.
func DecodeQuery(c *fasthttp.RequestCtx, q any) error {
	set := options.Of(q)
	for name, value := range c.QueryArgs().All() {
		if err := set.SetText(string(name), string(value)); err != nil {
			return err
		}
	}
	return nil
}

// CheckShape refuses JSON that nests too deeply or holds too many values to be decoded in bounded memory.
func CheckShape(text []byte) error {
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
			return badBody("the body has over %d strings, lists and objects, or %d items in one; split the batch",
				maxValues, maxItems)
		}
	}
	return nil
}

func badBody(format string, args ...any) error {
	return Errorf(fasthttp.StatusBadRequest, format, args...)
}
