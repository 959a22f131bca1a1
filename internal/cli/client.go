package cli

import (
	"context"
	"errors"
	"math"
	"net"
	"net/http"
	"os"

	"github.com/valyala/fasthttp/fasthttputil"

	"treepo/engine"
	"treepo/internal/client"
	"treepo/server"
)

// A connection is a client, and whatever has to end with it.
type connection struct {
	*client.Client
	close func()
}

func dialURL(address, key string, connections int) (*connection, error) {
	c, err := client.New(address, key, connections)
	if err != nil {
		return nil, err
	}
	return &connection{c, c.Close}, nil
}

// dialModel opens a model and serves it over a pipe in memory. So --model and
// --url share all of their code, and cannot differ in their output.
func dialModel(ctx context.Context, o engine.Options, connections int) (*connection, error) {
	e, err := openEngine(ctx, o)
	if err != nil {
		return nil, err
	}
	options := server.DefaultOptions()
	options.MaxRequestSize = math.MaxInt32
	options.MaxQueuedAnswers = math.MaxInt32
	options.Log = os.Stderr
	s, err := server.New(e, options)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	pipe := fasthttputil.NewInmemoryListener()
	go s.Serve(pipe) //nolint:errcheck // it returns only when the pipe is closed, below
	c, err := client.New("model", "", connections)
	c.HTTP.Transport = &http.Transport{
		DialContext:         func(context.Context, string, string) (net.Conn, error) { return pipe.Dial() },
		MaxIdleConnsPerHost: connections,
	}
	return &connection{c, func() {
		c.Close()
		now, cancel := context.WithCancel(ctx)
		cancel()
		_ = s.Shutdown(now) // nobody waits for what still runs
		e.Close()
	}}, err
}
