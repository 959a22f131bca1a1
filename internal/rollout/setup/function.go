package setup

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"

	"treepo/engine"
	"treepo/internal/model/runner"
	"treepo/internal/rollout"
	"treepo/internal/rollout/episode"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/pyworker"
	"treepo/server"
	"treepo/tree"
)

func (s *Setup) openFunction(ctx context.Context) error {
	a := &s.Config.ActorRolloutRef.Rollout.Agent
	s.key = rand.Text()
	pool, err := pyworker.Open(ctx, pyworker.Options{
		Python: a.Python, Path: a.FunctionPath, Name: a.FunctionName, Workers: a.NumWorkers,
		Limit: seconds(a.FunctionTimeout), Env: []string{"OPENAI_API_KEY=" + s.key}, Log: s.Log,
	})
	if err != nil {
		return badinput.Errorf("%s does not load: %w; check actor_rollout_ref.rollout.agent.function.path and .name, "+
			"and that agent.python, now %s, has its packages", a.FunctionPath, err, a.Python)
	}
	s.function = &rollout.Function{Pool: pool}
	return nil
}

// ServeFunction starts the server on loopback that the agent function talks to, if the config has such a function.
// maxTokens bounds the prompt and the response of a call. If remote is set, the engine only tokenizes.
func (s *Setup) ServeFunction(e *engine.Engine, maxTokens int, remote bool) (err error) {
	f := s.function
	if f == nil {
		return nil
	}
	o := server.DefaultOptions()
	o.APIKey, o.Log = s.key, s.Log
	o.Tree = tree.Plain(1, -1)
	s.server, err = server.New(e, o)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("the agent function needs a port on loopback: %w", err)
	}
	f.URL, f.MaxTokens, f.Remote = "http://"+listener.Addr().String(), min(maxTokens, e.Info().MaxModelLen), remote
	f.Episodes = episode.StoreOf(s.server).Adopt() // agent.num_workers bounds the open episodes
	f.DecodePieces = chat{folder: runner.From(e).Folder}.DecodePieces
	go s.server.Serve(listener) //nolint:errcheck // the agent's calls would fail
	return nil
}
