package viewer

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strconv"

	"github.com/valyala/fasthttp"

	"treepo/internal/data/runfolder"
	"treepo/sampling"
	"treepo/server/internal/httpx"
)

type runList struct {
	Runs []string `json:"runs"`
}

// A runQuery is a question about one run.
type runQuery interface {
	runName() string
	files() []string // from which the answer is made
	read(run fs.FS) (any, error)
}

// A runField starts every query. Alone, it asks for the run's config.
type runField struct {
	Run string `json:"run" help:"the run's name, as /v1/runs lists it"`
}

func (q runField) runName() string { return q.Run }
func (q runField) files() []string {
	return []string{runfolder.Config, runfolder.Metrics, runfolder.EndingName}
}
func (q runField) read(run fs.FS) (any, error) { return runfolder.ReadSettings(run, ".") }

type metricsQuery struct {
	runField
	After   int    `json:"after" help:"return only the rows after this step"`
	Columns string `json:"columns" help:"in place of rows, return a column for each metric whose name matches this regular expression"`
}

func (q metricsQuery) read(run fs.FS) (any, error) {
	if q.Columns == "" {
		return runfolder.ReadHistory(run, ".", q.After)
	}
	match, err := regexp.Compile(q.Columns)
	if err != nil {
		return nil, sampling.Invalid("columns", "is not a regular expression (%.100v); write one such as ^actor/", err)
	}
	return runfolder.ReadColumns(run, ".", q.After, match)
}

type groupsQuery struct {
	runField
	runfolder.GroupQuery
}

func (q groupsQuery) files() []string { return q.Files() }
func (q groupsQuery) read(run fs.FS) (any, error) {
	return runfolder.ReadGroups(run, ".", q.GroupQuery)
}

type treesQuery struct {
	runField
	Step  int  `json:"step" help:"a training step that has sample trees"`
	Group *int `json:"group" help:"return only the tree of the group with this index"`
}

func (q treesQuery) files() []string { return runfolder.GroupQuery{Step: q.Step}.Files() }

func (q treesQuery) read(run fs.FS) (any, error) {
	if q.Group != nil {
		return runfolder.ReadTrees(run, ".", q.Step, *q.Group)
	}
	return runfolder.ReadTrees(run, ".", q.Step)
}

// A runsFolder is the folder under which the runs lie, or "" for a server that shows none.
type runsFolder string

// accept reads a request's query into q.
func (dir runsFolder) accept(c *fasthttp.RequestCtx, q any) error {
	if err := httpx.DecodeQuery(c, q); err != nil || dir != "" {
		return err
	}
	return httpx.Errorf(fasthttp.StatusNotFound, "the server has no runs; start it with --runs-dir, or use treepo view")
}

// unreadable returns a 404 that does not give the file's path away.
func unreadable(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return httpx.Errorf(fasthttp.StatusNotFound,
		"the run cannot be read (%v); use a run and a step that /v1/runs and /v1/runs/metrics list", err)
}

// runRoute returns a route that answers a query, decoded over a copy of defaults.
func runRoute[Q runQuery](dir runsFolder, defaults Q, summary string, response any) httpx.Route {
	return httpx.Get(httpx.Private, func(c *fasthttp.RequestCtx) error {
		q := defaults
		if err := dir.accept(c, &q); err != nil {
			return err
		}
		return dir.show(c, q)
	}, summary, &defaults, response)
}

// show answers a query from one run's folder, out of which no path or link leads.
// The answer's ETag changes with its files, so that polling is cheap while they stay the same.
func (dir runsFolder) show(c *fasthttp.RequestCtx, q runQuery) error {
	root, err := runfolder.OpenRun(string(dir), q.runName())
	if err != nil {
		return unreadable(err)
	}
	defer root.Close()
	tag := strconv.Quote(runfolder.Stamp(root.FS(), q.files()))
	c.Response.Header.Set(fasthttp.HeaderCacheControl, "no-store")
	if string(c.Request.Header.Peek(fasthttp.HeaderIfNoneMatch)) == tag {
		c.Response.Header.Set(fasthttp.HeaderETag, tag)
		c.SetStatusCode(fasthttp.StatusNotModified)
		return nil
	}
	found, err := q.read(root.FS())
	if _, named := errors.AsType[*sampling.FieldError](err); named {
		return err
	} else if err != nil {
		return unreadable(err)
	}
	c.Response.Header.Set(fasthttp.HeaderETag, tag)
	return httpx.WriteJSON(c, found)
}

func (dir runsFolder) list(c *fasthttp.RequestCtx) error {
	if err := dir.accept(c, new(struct{})); err != nil {
		return err
	}
	if _, err := os.Stat(string(dir)); err != nil {
		return unreadable(err)
	}
	return httpx.WriteJSON(c, runList{runfolder.Find(string(dir))})
}
