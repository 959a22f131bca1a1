package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"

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

// showRuns answers with what read finds under the runs' folder.
func (s *Server) showRuns(c *fasthttp.RequestCtx, q any, read func() (any, error)) error {
	if err := decodeQuery(c, q); err != nil {
		return err
	}
	if s.options.RunsDir == "" {
		return &failure{
			status:  fasthttp.StatusNotFound,
			message: "this server shows no runs; start it with --runs-dir, or use treepo view",
		}
	}
	found, err := read()
	if errors.Is(err, errUnchanged) {
		c.SetStatusCode(fasthttp.StatusNotModified)
		return nil
	}
	if _, ok := errors.AsType[*sampling.FieldError](err); ok {
		return err
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		c.Response.Header.Del(fasthttp.HeaderETag)
		return &failure{
			status: fasthttp.StatusNotFound,
			message: fmt.Sprintf("that cannot be read (%v); "+
				"use a run and a step that /v1/runs and /v1/runs/metrics list", err),
		}
	}
	return writeJSON(c, found)
}

var errUnchanged = errors.New("the client has this answer")

// A runReader is a query about one run.
type runReader interface {
	runName() string
	files() []string // those that the answer is made from
}

func (q *runField) runName() string { return q.Run }
func (q *runField) files() []string {
	return []string{runfolder.Config, runfolder.Metrics, runfolder.EndingName}
}
func (q *stepQuery) files() []string   { return runfolder.GroupQuery{Step: q.Step}.Files() }
func (q *groupsQuery) files() []string { return q.Files() }

// showRun answers with what read finds in one run's folder, out of which no path or link leads.
// The answer's ETag changes with its files, so a page that polls learns cheaply that they were written anew.
func (s *Server) showRun(c *fasthttp.RequestCtx, q runReader, read func(fs.FS) (any, error)) error {
	return s.showRuns(c, q, func() (any, error) {
		root, err := runfolder.OpenRun(s.options.RunsDir, q.runName())
		if err != nil {
			return nil, err
		}
		defer root.Close()
		tag := strconv.Quote(runfolder.Stamp(root.FS(), q.files()))
		c.Response.Header.Set(fasthttp.HeaderETag, tag)
		c.Response.Header.Set(fasthttp.HeaderCacheControl, "no-store")
		if string(c.Request.Header.Peek(fasthttp.HeaderIfNoneMatch)) == tag {
			return nil, errUnchanged
		}
		return read(root.FS())
	})
}

func (s *Server) runs(c *fasthttp.RequestCtx) error {
	return s.showRuns(c, new(struct{}), func() (any, error) {
		_, err := os.Stat(s.options.RunsDir)
		return runList{runfolder.Find(s.options.RunsDir)}, err
	})
}

func (s *Server) runMetrics(c *fasthttp.RequestCtx) error {
	q := runQuery{After: -1}
	return s.showRun(c, &q, func(run fs.FS) (any, error) {
		if q.Columns == "" {
			return runfolder.ReadHistory(run, ".", q.After)
		}
		match, err := regexp.Compile(q.Columns)
		if err != nil {
			return nil, sampling.Invalid("columns", "is no regular expression (%.100v); write one such as ^actor/", err)
		}
		return runfolder.ReadColumns(run, ".", q.After, match)
	})
}

func (s *Server) runTrees(c *fasthttp.RequestCtx) error {
	var q stepQuery
	return s.showRun(c, &q, func(run fs.FS) (any, error) {
		if q.Group != nil {
			return runfolder.ReadTrees(run, ".", q.Step, *q.Group)
		}
		return runfolder.ReadTrees(run, ".", q.Step)
	})
}

func (s *Server) runGroups(c *fasthttp.RequestCtx) error {
	var q groupsQuery
	return s.showRun(c, &q, func(run fs.FS) (any, error) { return runfolder.ReadGroups(run, ".", q.GroupQuery) })
}

func (s *Server) runConfig(c *fasthttp.RequestCtx) error {
	var q runField
	return s.showRun(c, &q, func(run fs.FS) (any, error) { return runfolder.ReadSettings(run, ".") })
}
