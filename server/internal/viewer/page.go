// Package viewer serves the web page, and the training runs that it shows. It knows no model.
package viewer

import (
	"cmp"
	"embed"
	"io/fs"
	"path"
	"strings"

	"treepo/internal/data/runfolder"
	"treepo/server/internal/httpx"

	"github.com/valyala/fasthttp"
)

//go:embed page/index.html page/*.js page/*.css page/uplot/*.js page/uplot/*.css page/uplot/LICENSE
var pageFiles embed.FS

// Folder starts the path of each of the page's files.
const Folder = "/page/"

// FilePath names the route of those files.
const FilePath = Folder + "{file}"

// pagePolicy lets only the page's own files run and reach only this server, and no text become markup.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Routes returns the routes of the page and of the runs under runsDir, which may be "".
func Routes(runsDir string) map[string]httpx.Route {
	dir := runsFolder(runsDir)
	return map[string]httpx.Route{
		"/":        httpx.Get(httpx.Public, servePage, "The web page", nil, nil),
		FilePath:   httpx.Get(httpx.Public, servePageFile, "A script or style sheet of the web page", nil, nil),
		"/v1/runs": httpx.Get(httpx.Private, dir.list, "The training runs under --runs-dir", nil, runList{}),
		"/v1/runs/metrics": runRoute(dir, metricsQuery{After: -1}, "A run's metrics, and the steps that have trees",
			runfolder.History{}),
		"/v1/runs/trees":  runRoute(dir, treesQuery{}, "A step's sample trees", []runfolder.SampleTree{}),
		"/v1/runs/groups": runRoute(dir, groupsQuery{}, "The groups of a step or a prompt", []runfolder.FoundGroup{}),
		"/v1/runs/config": runRoute(dir, runField{}, "A run's config, by dotted key", map[string]string{}),
	}
}

// servePage lists the modules for preloading, so that the browser need not discover them one import at a time.
func servePage(c *fasthttp.RequestCtx) error {
	for _, pattern := range []string{"page/uplot/*.js", "page/*.js"} {
		modules, _ := fs.Glob(pageFiles, pattern) // it is well formed
		for _, name := range modules {
			c.Response.Header.Add(fasthttp.HeaderLink, "<"+name+">; rel=modulepreload")
		}
	}
	return sendPageFile(c, "index.html")
}

func servePageFile(c *fasthttp.RequestCtx) error {
	_, name, _ := strings.Cut(string(c.Path()), Folder)
	return sendPageFile(c, name)
}

func sendPageFile(c *fasthttp.RequestCtx, name string) error {
	file, err := pageFiles.ReadFile("page/" + name)
	if err != nil {
		return httpx.Errorf(fasthttp.StatusNotFound, "the page has no file %.80q; load / again", name)
	}
	// The system's table of MIME types may lack these, and a browser runs a module only under the right type.
	kinds := map[string]string{".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
	c.SetContentType(cmp.Or(kinds[path.Ext(name)], "text/plain") + "; charset=utf-8")
	c.Response.Header.Set(fasthttp.HeaderContentSecurityPolicy, pagePolicy)
	c.Response.Header.Set(fasthttp.HeaderCacheControl, "no-cache")
	c.SetBody(file)
	return nil
}
