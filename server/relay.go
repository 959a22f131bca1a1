package server

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/internal/sys/plainjson"
	"treepo/sampling"
	"treepo/server/internal/httpx"
)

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

// relay starts work, and answers with its result, whole or as server-sent events. The work ends when the client
// leaves. answers is how many it counts for in the server's queue.
func relay[E any](s *Server, c *fasthttp.RequestCtx, answers int, r reply[E], start starter[E]) error {
	f := r.base().streamFields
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
		var last any
		err := guard(func() error {
			err := j.run(w)
			if err == nil {
				last = r.finish()
			}
			return err
		})
		if err != nil { // clients would take a stream that merely ends for a success
			last = r.failed(errorBody(s.classify(err)))
		}
		if last != nil {
			_ = writeEvents(w, last) // the client may be gone
		}
		fmt.Fprint(w, "data: [DONE]\n\n")
	})
	return nil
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
	if err := j.run(nil); err != nil {
		return err
	}
	c.SetContentType("application/json")
	t := j.reply.base()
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
	name, length, item := j.reply.list()
	before, after, _ := bytes.Cut(shell, []byte(`"`+name+`":[]`))
	fmt.Fprintf(w, `%s"%s":[`, before, name)
	comma := ""
	for i := range length {
		line, err := plainjson.Lines(item(i))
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

// requestContext returns a context that ends when the client leaves, when a shutdown runs out of time, or
// on release. The request's body must have been read.
func (s *Server) requestContext(c *fasthttp.RequestCtx) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(s.life)
	unwatch := httpx.Watch(c.Conn(), func() { cancel(clientGone()) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}

// whileConnected runs work under the request's context.
func (s *Server) whileConnected(c *fasthttp.RequestCtx, work func(context.Context) error) error {
	ctx, release := s.requestContext(c)
	defer release()
	if err := work(ctx); err != nil {
		return cause(ctx, err)
	}
	return nil
}

// run passes each event through the reply until the work ends. It writes the chunks to stream, unless that is nil.
func (j job[E]) run(stream *bufio.Writer) error {
	for {
		events, err := j.events.Next()
		j.reply.base().WeightVersion = j.events.WeightVersion()
		switch err = cmp.Or(j.pass(events, stream), err); {
		case errors.Is(err, io.EOF):
			j.metrics.countSuccess(j.reply.base(), j.events.Timing(), time.Since(j.began))
			return nil
		case err != nil:
			j.metrics.aborted.Inc()
			return cause(j.ctx, err)
		}
	}
}

func (j job[E]) pass(events []E, stream *bufio.Writer) error {
	for _, event := range events {
		chunks, err := j.reply.take(event)
		if err == nil && stream != nil {
			err = writeEvents(stream, chunks...)
		}
		if err != nil {
			return err
		}
	}
	if stream != nil && stream.Flush() != nil {
		return clientGone()
	}
	return nil
}

// cause returns why ctx was cancelled, if it was, in place of the error that the cancellation led to.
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

// writeEvents writes chunks as server-sent events.
func writeEvents(w *bufio.Writer, chunks ...any) error {
	for _, chunk := range chunks {
		line, err := plainjson.Lines(chunk)
		if err != nil {
			return err
		}
		if named, ok := chunk.(responsesEvent); ok {
			fmt.Fprintf(w, "event: %s\n", named["type"]) // a failure shows in the next write too
		}
		if _, err := fmt.Fprintf(w, "data: %s\n", line); err != nil {
			return clientGone()
		}
	}
	return nil
}
