package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/valyala/fasthttp"

	"treepo/internal/options"
	"treepo/sampling"
)

// decode reads the body over request, which holds the defaults. other decides on
// the fields that request lacks.
func (s *Server) decode(c *fasthttp.RequestCtx, request interface{ modelName() string }, other options.Other) error {
	return s.decodeFrom(c, s.bodyOf(c), request, other)
}

func (s *Server) decodeFrom(
	c *fasthttp.RequestCtx, stream io.Reader, request interface{ modelName() string }, other options.Other,
) error {
	body, err := s.readBody(c, stream)
	if err != nil {
		return err
	}
	return s.decodeBody(body, request, other)
}

func (s *Server) decodeBody(body []byte, request interface{ modelName() string }, other options.Other) error {
	if err := checkShape(body); err != nil {
		return err
	}
	// encoding/json would replace the bad bytes, and so change the prompt unseen.
	if !utf8.Valid(body) {
		return badBody("the body is not UTF-8; send JSON in UTF-8, uncompressed")
	}
	err := options.Of(request).DecodeJSON(bytes.TrimPrefix(body, []byte("\ufeff")), other)
	if err == nil {
		return s.checkModel(request.modelName())
	}
	if _, ok := errors.AsType[*sampling.FieldError](err); ok {
		return err
	}
	return badBody("the body must be a JSON object: %v", err)
}

// decodeQuery reads the query over q, which holds the defaults.
func decodeQuery(c *fasthttp.RequestCtx, q any) error {
	set := options.Of(q)
	for name, value := range c.QueryArgs().All() {
		if err := set.SetText(string(name), string(value)); err != nil {
			return err
		}
	}
	return nil
}

// A bodyReader lets a body take any time so long as it keeps coming.
type bodyReader struct {
	c        *fasthttp.RequestCtx
	patience time.Duration
}

func (s *Server) bodyOf(c *fasthttp.RequestCtx) io.Reader {
	return &bodyReader{c, s.options.patience}
}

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
	c     *fasthttp.RequestCtx
	quota *quota
	taken int64
}

func (m *meteredBody) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if full := m.quota.take(m.c, int64(n)); full != nil {
		return 0, full
	}
	m.taken += int64(n)
	return n, err
}

// Close is called by fasthttp, once the response has been sent.
func (m *meteredBody) Close() error {
	m.quota.give(m.taken)
	m.taken = 0
	return nil
}

func (s *Server) readBody(c *fasthttp.RequestCtx, stream io.Reader) ([]byte, error) {
	limit, declared := int64(s.options.MaxRequestSize), int64(c.Request.Header.ContentLength())
	var body []byte
	var err error
	if declared <= limit {
		metered := &meteredBody{Reader: io.LimitReader(stream, limit+1), c: c, quota: &s.bodies}
		c.SetUserValue(metered, metered)
		body, err = io.ReadAll(metered)
	}
	if _, full := errors.AsType[*failure](err); full {
		return nil, err
	}
	switch size := int64(len(body)); {
	case max(size, declared) > limit:
		return nil, &failure{
			status: fasthttp.StatusRequestEntityTooLarge,
			message: fmt.Sprintf("the body is over %v; split the batch, or raise the server's --max-request-size",
				s.options.MaxRequestSize),
		}
	case err != nil || size < declared:
		return nil, badBody("the body broke off after %d bytes; send it again", size)
	}
	return body, nil
}

// discardBody reads, for a moment, what is left of a refused request. Most clients
// finish sending before they listen, and would see a reset in place of the answer.
func discardBody(c *fasthttp.RequestCtx) {
	stream := c.RequestBodyStream()
	if stream != nil && !c.Response.ConnectionClose() && c.SetReadDeadline(time.Now().Add(2*time.Second)) == nil {
		if _, err := io.Copy(io.Discard, stream); err != nil {
			c.SetConnectionClose()
		}
	}
}

func badBody(format string, args ...any) error {
	return &failure{status: fasthttp.StatusBadRequest, message: fmt.Sprintf(format, args...)}
}

func writeJSON(c *fasthttp.RequestCtx, v any) error {
	c.ResetBody()
	c.SetContentType("application/json")
	return encodeJSON(c, v)
}

// encodeJSON writes one line, or nothing. A float32 gets the fewest digits that give it back.
func encodeJSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}
