package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"treepo/engine"
	"treepo/sampling"
	"treepo/server"
)

// keyVariable holds the API key when no option does, which keeps it out of the process list.
const keyVariable = "TREEPO_API_KEY"

type serveOptions struct {
	Host         string           `json:"host" help:"address to listen on; 0.0.0.0 opens the server to the network"`
	Port         int              `json:"port" help:"port to listen on; 0 takes a free one"`
	DrainSeconds float64          `json:"drain_seconds" help:"how long running requests may take to finish after SIGINT or SIGTERM"`
	Set          sampling.Strings `json:"set" help:"a key=value of the rewards, or a recipe; repeat it for more"`

	engine engine.Options
	server server.Options
}

func defaultServeOptions() serveOptions {
	return serveOptions{Host: "127.0.0.1", Port: 8000, DrainSeconds: 30, server: server.DefaultOptions()}
}

func serveCommand() *cobra.Command {
	o := defaultServeOptions()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve a model: OpenAI's API, and tree rollouts",
		Long: "Serve a model: OpenAI's API, and tree rollouts.\n\n" +
			"The tree flags, from --max-width on, set the defaults of /v1/tree_rollout.",
		Example: "  treepo serve --model Qwen/Qwen2.5-0.5B --port 8000",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("serve takes no argument; to serve that model, write --model %s", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return serve(cmd.Context(), o) },
	}
	configure(cmd, &o.engine, &o, &o.server, &o.server.Tree)
	return cmd
}

func (o serveOptions) validate() error {
	switch {
	case o.Host == "": // net.Listen would take every interface
		return sampling.Invalid("host", "is empty; use 127.0.0.1, or 0.0.0.0 to open the server to the network")
	case o.Port < 0 || o.Port > 65535:
		return sampling.Invalid("port", "is %d; use 0 to 65535", o.Port)
	case o.DrainSeconds < 0 || o.DrainSeconds > 86400:
		return sampling.Invalid("drain_seconds", "is %v; use 0 to 86400", o.DrainSeconds)
	}
	return o.server.Validate()
}

func serve(ctx context.Context, o serveOptions) (err error) {
	if o.server.Rewards, err = rewardOptions(o.Set); err != nil {
		return err
	}
	if err := o.validate(); err != nil {
		return err
	}
	// A busy port should not cost the user a download.
	listener, err := net.Listen("tcp", net.JoinHostPort(strings.Trim(o.Host, "[]"), strconv.Itoa(o.Port)))
	if err != nil {
		return fmt.Errorf("%w; choose another --host or --port", err)
	}
	defer listener.Close()
	e, err := openEngine(ctx, o.engine)
	if err != nil {
		return err
	}
	defer e.Close()

	o.server.ServedModelName = cmp.Or(o.server.ServedModelName, o.engine.Model, defaultModel)
	o.server.APIKey = cmp.Or(o.server.APIKey, os.Getenv(keyVariable))
	o.server.Log = os.Stderr
	s, err := server.New(e, o.server)
	if err != nil {
		return err
	}
	if o.server.APIKey == "" && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		notef("warning: anyone who reaches this address can use the model; set --api-key")
	}
	notef("serving %s at http://%s", o.server.ServedModelName, listener.Addr())
	return serveUntil(ctx, s, listener, time.Duration(o.DrainSeconds*float64(time.Second)))
}

// serveUntil serves until ctx ends, and then gives the running requests time to finish.
func serveUntil(ctx context.Context, s *server.Server, l net.Listener, drain time.Duration) error {
	stopped := make(chan error, 1)
	go func() { stopped <- s.Serve(l) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	}
	notef("stopping: running requests have %v to finish; a second signal ends them now", drain)
	deadline, cancel := context.WithTimeout(context.Background(), drain)
	defer cancel()
	if s.Shutdown(deadline) != nil {
		notef("the time is up: any request still running was told so")
	}
	return <-stopped
}
