package server

import (
	"errors"
	"net"
	"runtime/debug"

	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/sampling"
)

// statusClientGone is nginx's code for a request that its client left. Only the metrics see it.
const statusClientGone = 499

// A failure is an error with the status that it is sent under.
type failure struct {
	status  int
	message string
	param   string // the field at fault, if one is
	code    string
}

func (f *failure) Error() string { return f.message }

func (f *failure) wire() errorResponse {
	kind := "invalid_request_error"
	if f.status >= fasthttp.StatusInternalServerError {
		kind = "server_error"
	}
	return errorResponse{errorObject{Message: f.message, Type: kind, Param: orNull(f.param), Code: orNull(f.code)}}
}

// guard turns a panic in f into an error. fasthttp would let it end the process.
func guard(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &engine.Bug{Value: value, Stack: debug.Stack()}
		}
	}()
	return f()
}

// classify decides whose fault err is, and logs it if it is the server's.
// Routers stop using a worker that answers 5xx, so a client's mistake never gets one.
func (s *Server) classify(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if field, ok := errors.AsType[*sampling.FieldError](err); ok {
		return &failure{status: fasthttp.StatusBadRequest, message: err.Error(), param: field.Field}
	}
	switch {
	case errors.Is(err, engine.ErrAsleep):
		return &failure{
			status: fasthttp.StatusServiceUnavailable, code: "asleep",
			message: "the server is asleep; POST /wake_up, and after a sleep at level 2 send weights too",
		}
	case errors.Is(err, engine.ErrAborted):
		return &failure{
			status: fasthttp.StatusConflict, code: "aborted",
			message: "a pause, a sleep or new weights aborted the request; send it again",
		}
	case errors.Is(err, engine.ErrTrained):
		return &failure{status: fasthttp.StatusConflict, message: err.Error() + "; use a server of treepo serve"}
	}
	if bug, ok := errors.AsType[*engine.Bug](err); ok {
		s.log.Printf("panic: %v\n%s", bug.Value, bug.Stack)
		return &failure{status: fasthttp.StatusInternalServerError, message: err.Error()}
	}
	s.log.Printf("a request failed: %v", err)
	if s.engine.Err() != nil {
		return &failure{status: fasthttp.StatusServiceUnavailable, message: err.Error()}
	}
	return &failure{status: fasthttp.StatusInternalServerError, message: err.Error()}
}

func (s *Server) writeFailure(c *fasthttp.RequestCtx, err error) {
	f := s.classify(err)
	c.SetStatusCode(f.status)
	_ = writeJSON(c, f.wire()) // strings always encode
}

// rejectMalformed answers what fasthttp could not read as a request.
func (s *Server) rejectMalformed(c *fasthttp.RequestCtx, err error) {
	f := &failure{status: fasthttp.StatusBadRequest, message: "the request is malformed; send HTTP/1.1 without TLS"}
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		f = &failure{
			status: fasthttp.StatusRequestHeaderFieldsTooLarge, message: "the headers are over 16KiB; send fewer",
		}
	} else if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		f = &failure{
			status: fasthttp.StatusRequestTimeout, message: "the request did not arrive in time; send it again",
		}
	}
	s.writeFailure(c, f)
}

// renamed gives the fields in an engine's error the names that the request used.
func renamed(err error, names map[string]string) error {
	if field, ok := errors.AsType[*sampling.FieldError](err); ok && names[field.Field] != "" {
		return &sampling.FieldError{Field: names[field.Field], Problem: field.Problem}
	}
	return err
}
