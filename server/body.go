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

	"treepo/internal/option"
	"treepo/sampling"
)

// decode reads the body over request, which holds the defaults. other decides on
// the fields that request lacks.
func (s *Server) decode(c *fasthttp.RequestCtx, request interface{ modelName() string }, other option.Other) error {
	body, err := s.readBody(c)
	if err != nil {
		return err
	}
	// encoding/json would replace the bad bytes, and so change the prompt unseen.
	if !utf8.Valid(body) {
		return badBody("the body is not UTF-8; send JSON in UTF-8, uncompressed")
	}
	err = option.Of(request).DecodeJSON(bytes.TrimPrefix(body, []byte("\ufeff")), other)
	if err == nil {
		return s.checkModel(request.modelName())
	}
	if _, ok := errors.AsType[*sampling.FieldError](err); ok {
		return err
	}
	return badBody("the body must be a JSON object: %v", err)
}

func (s *Server) readBody(c *fasthttp.RequestCtx) ([]byte, error) {
	limit, declared := int64(s.options.MaxRequestSize), int64(c.Request.Header.ContentLength())
	var body []byte
	var err error
	if stream := c.RequestBodyStream(); stream != nil && declared <= limit {
		body, err = io.ReadAll(io.LimitReader(stream, limit+1))
	}
	switch size := int64(len(body)); {
	case max(size, declared) > limit:
		return nil, &failure{
			status:  fasthttp.StatusRequestEntityTooLarge,
			message: fmt.Sprintf("the body is over %v; split the batch, or raise the server's --max-request-size", s.options.MaxRequestSize),
		}
	case err != nil || size < declared:
		return nil, badBody("the body broke off after %d bytes; send it again", size)
	}
	return body, nil
}

// discardBody reads, for a moment, what is left of a refused request. Most clients
// finish sending before they listen, and would see a reset in place of the answer.
func discardBody(c *fasthttp.RequestCtx) {
	if stream := c.RequestBodyStream(); stream != nil && c.SetReadDeadline(time.Now().Add(2*time.Second)) == nil {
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
