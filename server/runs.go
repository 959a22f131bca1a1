package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/valyala/fasthttp"

	"treepo/internal/data/runfolder"
)

type runList struct {
	Runs []string `json:"runs"`
}

type runQuery struct {
	Run   string `json:"run" help:"a name from /v1/runs"`
	After int    `json:"after" help:"give only the rows after this step"`
}

type stepQuery struct {
	Run  string `json:"run" help:"a name from /v1/runs"`
	Step int    `json:"step" help:"one that has sample trees"`
}

// showRuns answers with what read finds in the runs' folder, out of which no path or link leads.
func (s *Server) showRuns(c *fasthttp.RequestCtx, q any, read func(fs.FS) (any, error)) error {
	if err := decodeQuery(c, q); err != nil {
		return err
	}
	if s.options.RunsDir == "" {
		return &failure{
			status:  fasthttp.StatusNotFound,
			message: "this server shows no runs; start it with --runs-dir, or use treepo view",
		}
	}
	var found any
	root, err := os.OpenRoot(s.options.RunsDir)
	if err == nil {
		defer root.Close()
		found, err = read(root.FS())
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return &failure{
			status: fasthttp.StatusNotFound,
			message: fmt.Sprintf("that cannot be read (%v); "+
				"use a run and a step that /v1/runs and /v1/runs/metrics list", err),
		}
	}
	return writeJSON(c, found)
}

func (s *Server) runs(c *fasthttp.RequestCtx) error {
	return s.showRuns(c, new(struct{}), func(top fs.FS) (any, error) { return runList{runfolder.Find(top)}, nil })
}

func (s *Server) runMetrics(c *fasthttp.RequestCtx) error {
	q := runQuery{After: -1}
	return s.showRuns(c, &q, func(top fs.FS) (any, error) { return runfolder.ReadHistory(top, q.Run, q.After) })
}

func (s *Server) runTrees(c *fasthttp.RequestCtx) error {
	var q stepQuery
	return s.showRuns(c, &q, func(top fs.FS) (any, error) { return runfolder.ReadTrees(top, q.Run, q.Step) })
}
