package server

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/internal/sys/plainjson"
	"treepo/sampling"
	"treepo/server/internal/httpx"
)

// A reply turns an engine's events into a route's wire form.
type reply[E any] interface {
	// take returns the chunks to send for an event: none, unless the reply is streamed.
	take(context.Context, E) ([]any, error)
	// finish returns a stream's last chunk, or nil; or the whole response, but for one list, which is empty.
	finish() any
	// list names that list, and yields its items. Each is rendered when it is asked for.
	list() (name string, items iter.Seq[any])
	outcome() *tally
	setWeightVersion(int64)
}

// A source gives the events of a request, as an [engine.Stream] does.
type source[E any] interface {
	Next() ([]E, error)
	WeightVersion() int64
	Timing() engine.Timing
}

// A starter submits a request's work, which lasts no longer than the context.
type starter[E any] func(context.Context) (source[E], error)

// checkAwake refuses a stream while the engine sleeps, which the stream itself would report only after its headers.
func (s *Server) checkAwake(stream bool) error {
	if stream && s.engine.Stats().Asleep {
		return engine.ErrAsleep
	}
	return nil
}

// A job is work that the engine has accepted for one client.
type job[E any] struct {
	ctx     context.Context
	events  source[E]
	reply   reply[E]
	metrics *metrics
	began   time.Time
}

// relay starts work, and answers with its result, whole or as server-sent events.
// The work ends when the client leaves.
func relay[E any](s *Server, c *fasthttp.RequestCtx, f streamFields, answers int, r reply[E], start starter[E]) error {
	if f.StreamOptions != nil && !f.Stream {
		return sampling.Invalid("stream_options", "needs stream to be true; set that, or remove it")
	}
	if err := s.answers.Take(int64(answers)); err != nil {
		return err
	}
	ctx, unwatch := s.requestContext(c)
	release := func() {
		unwatch()
		s.answers.Give(int64(answers))
	}
	began := time.Now()
	events, err := start(ctx)
	if err != nil {
		defer release()
		return cause(ctx, err)
	}
	j := job[E]{ctx, events, r, s.metrics, began}
	if !f.Stream {
		return j.answerWhole(c, answers, release)
	}

	c.SetContentType("text/event-stream")
	c.Response.Header.Set(fasthttp.HeaderCacheControl, "no-cache")
	c.Response.ImmediateHeaderFlush = true // a queued request may wait long for its first event
	c.SetBodyStreamWriter(func(w *bufio.Writer) {
		defer release()
		out := eventWriter{w}
		// Clients take a stream that merely ends for a success.
		if err := guard(func() error { return j.stream(out) }); err != nil {
			_ = out.send([]any{failureChunk(r, errorBody(s.classify(err)))}) // the client may be gone
		}
		out.done()
	})
	return nil
}

// failureChunk returns the chunk that ends a failed stream, in the reply's own form if it has one.
func failureChunk(reply any, problem errorResponse) any {
	if own, ok := reply.(interface{ failed(errorResponse) any }); ok {
		return own.failed(problem)
	}
	return problem
}

// largeResponse is the number of tokens from which a response is sent as it is rendered, and never held whole.
const largeResponse = 1 << 15

// answerWhole waits for the result and sends it. It calls release when that is done.
func (j job[E]) answerWhole(c *fasthttp.RequestCtx, answers int, release func()) error {
	var large bool
	defer func() {
		if !large {
			release()
		}
	}()
	if err := j.run(eventWriter{}); err != nil {
		return err
	}
	c.SetContentType("application/json")
	t := j.reply.outcome()
	large = answers*t.longestPrompt+t.generated+t.trajectory >= largeResponse
	if !large {
		return j.writeWhole(c)
	}
	c.SetBodyStreamWriter(func(w *bufio.Writer) {
		defer release()
		_ = guard(func() error { return j.writeWhole(w) }) // the client is gone, or finds the JSON cut short
	})
	return nil
}

func (j job[E]) writeWhole(w io.Writer) error {
	shell, err := plainjson.Lines(j.reply.finish())
	if err != nil {
		return err
	}
	name, items := j.reply.list()
	before, after, _ := bytes.Cut(shell, []byte(`"`+name+`":[]`))
	fmt.Fprintf(w, `%s"%s":[`, before, name)
	comma := ""
	for value := range items {
		line, err := plainjson.Lines(value)
		if err == nil {
			_, err = fmt.Fprintf(w, "%s%s", comma, line[:len(line)-1])
		}
		if err != nil {
			return err
		}
		comma = ","
	}
	_, err = fmt.Fprintf(w, "]%s", after)
	return err
}

// requestContext ends when the client leaves or the server cuts its requests short, and
// at the latest on release. The request's body must have been read.
func (s *Server) requestContext(c *fasthttp.RequestCtx) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(s.life)
	unwatch := httpx.Watch(c.Conn(), func() { cancel(clientGone()) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}

// run passes each event through the reply to out, until the work ends.
func (j job[E]) run(out eventWriter) error {
	for {
		events, err := j.events.Next()
		j.reply.setWeightVersion(j.events.WeightVersion())
		if failure := j.pass(events, out); failure != nil {
			err = failure
		}
		switch {
		case errors.Is(err, io.EOF):
			j.metrics.countSuccess(j.reply.outcome(), j.events.Timing(), time.Since(j.began))
			return nil
		case err != nil:
			j.metrics.aborted.Inc()
			return cause(j.ctx, err)
		}
	}
}

func (j job[E]) pass(events []E, out eventWriter) error {
	for _, event := range events {
		chunks, err := j.reply.take(j.ctx, event)
		if err := cmp.Or(out.write(chunks), err); err != nil {
			return err
		}
	}
	return out.flush()
}

func (j job[E]) stream(out eventWriter) error {
	if err := j.run(out); err != nil {
		return err
	}
	if last := j.reply.finish(); last != nil {
		return out.send([]any{last})
	}
	return nil
}

// cause prefers the reason for a cancellation to the error that it led to.
func cause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func clientGone() error {
	const status = 499 // nginx's for a request that its client has left; only the metrics see it
	return httpx.Errorf(status, "the client closed its side of the connection; keep it open until the response ends")
}

// A namedEvent is a chunk that is sent with an "event:" line.
type namedEvent interface{ eventName() string }

// An eventWriter writes server-sent events. The zero one serves a reply that has none.
type eventWriter struct{ w *bufio.Writer }

func (e eventWriter) write(chunks []any) error {
	for _, chunk := range chunks {
		line, err := plainjson.Lines(chunk)
		if err != nil {
			return err
		}
		if named, ok := chunk.(namedEvent); ok {
			fmt.Fprintf(e.w, "event: %s\n", named.eventName()) // a failure shows in the next write too
		}
		if _, err := fmt.Fprintf(e.w, "data: %s\n", line); err != nil {
			return clientGone()
		}
	}
	return nil
}

func (e eventWriter) flush() error {
	if e.w != nil && e.w.Flush() != nil {
		return clientGone()
	}
	return nil
}

func (e eventWriter) send(chunks []any) error { return cmp.Or(e.write(chunks), e.flush()) }

func (e eventWriter) done() { fmt.Fprint(e.w, "data: [DONE]\n\n") }
