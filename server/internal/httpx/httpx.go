// Package httpx is what the server needs of HTTP beyond fasthttp: routes and who may use them, errors with a status,
// bounded request bodies, and connections that notice a client who stalls or leaves. It knows no model.
package httpx

import (
	"fmt"

	"github.com/valyala/fasthttp"

	"treepo/internal/sys/plainjson"
)

// A Handler answers a request, or returns the error to answer with.
type Handler func(*fasthttp.RequestCtx) error

// A Route is a handler with its access rule and its description for OpenAPI.
type Route struct {
	Method  string
	Access  Access
	Handle  Handler
	Summary string
	// Query and Body point to structs that hold the defaults, and Response is a value of its type. Each may be nil.
	Query, Body, Response any
}

// Get returns a route for GET and HEAD.
func Get(a Access, h Handler, summary string, query, response any) Route {
	return Route{fasthttp.MethodGet, a, h, summary, query, nil, response}
}

// Post returns a route for POST.
func Post(a Access, h Handler, summary string, query, body, response any) Route {
	return Route{fasthttp.MethodPost, a, h, summary, query, body, response}
}

// An Error is sent to the client as OpenAI's error object.
type Error struct {
	Status     int
	Message    string
	Param      string // the field at fault, if one is
	Code       string
	RetryAfter string // seconds, for the header of that name; or ""
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an error that is sent under a status.
func Errorf(status int, format string, args ...any) *Error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// WithCode sets the code by which clients tell the error from others of its status, and returns e.
func (e *Error) WithCode(code string) *Error {
	e.Code = code
	return e
}

// Busyf returns a 429, which asks the client to try again in a second.
func Busyf(format string, args ...any) error {
	e := Errorf(fasthttp.StatusTooManyRequests, format, args...).WithCode("queue_full")
	e.RetryAfter = "1"
	return e
}

// WriteJSON answers with v.
func WriteJSON(c *fasthttp.RequestCtx, v any) error {
	line, err := plainjson.Lines(v)
	c.SetContentType("application/json")
	c.SetBody(line)
	return err
}
