package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"

	"github.com/valyala/fasthttp"

	"treepo/internal/data/runfolder"
	"treepo/sampling"
)

type runList struct {
	Runs []string `json:"runs"`
}

type runField struct {
	Run string `json:"run" help:"a name from /v1/runs"`
}

type runQuery struct {
	runField
	After   int    `json:"after" help:"give only the rows after this step"`
	Columns string `json:"columns" help:"in place of rows, give a column for each metric whose name matches this regular expression"`
}

type groupsQuery struct {
	runField
	runfolder.GroupQuery
}

type stepQuery struct {
	runField
	Step  int  `json:"step" help:"one that has sample trees"`
	Group *int `json:"group" help:"give only the tree of the group with this index"`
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
	if _, ok := errors.AsType[*sampling.FieldError](err); ok {
		return err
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
	return s.showRuns(c, &q, func(top fs.FS) (any, error) {
		if q.Columns == "" {
			return runfolder.ReadHistory(top, q.Run, q.After)
		}
		match, err := regexp.Compile(q.Columns)
		if err != nil {
			return nil, sampling.Invalid("columns", "is no regular expression (%.100v); write one such as ^actor/", err)
		}
		return runfolder.ReadColumns(top, q.Run, q.After, match)
	})
}

func (s *Server) runTrees(c *fasthttp.RequestCtx) error {
	var q stepQuery
	return s.showRuns(c, &q, func(top fs.FS) (any, error) {
		if q.Group != nil {
			return runfolder.ReadTree(top, q.Run, q.Step, *q.Group)
		}
		return runfolder.ReadTrees(top, q.Run, q.Step)
	})
}

func (s *Server) runGroups(c *fasthttp.RequestCtx) error {
	var q groupsQuery
	return s.showRuns(c, &q, func(top fs.FS) (any, error) { return runfolder.ReadGroups(top, q.Run, q.GroupQuery) })
}

func (s *Server) runConfig(c *fasthttp.RequestCtx) error {
	var q runField
	return s.showRuns(c, &q, func(top fs.FS) (any, error) { return runfolder.ReadSettings(top, q.Run) })
}
