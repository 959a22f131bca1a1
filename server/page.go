package server

import (
	"cmp"
	"embed"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/valyala/fasthttp"
)

//go:embed page/index.html page/*.js page/*.css page/uplot/*.js page/uplot/*.css page/uplot/LICENSE
var pageFiles embed.FS

const (
	pageFolder = "/page/"
	pagePath   = pageFolder + "{file}"

	// Only the page's own files may run, they reach only this server, and no text can become markup.
	pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

// servePage names the modules, so that the browser need not find each in the one before.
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
	_, name, _ := strings.Cut(string(c.Path()), pageFolder)
	return sendPageFile(c, name)
}

func sendPageFile(c *fasthttp.RequestCtx, name string) error {
	file, err := pageFiles.ReadFile("page/" + name)
	if err != nil {
		return &failure{
			status: fasthttp.StatusNotFound, message: fmt.Sprintf("the page has no file %.80q; load / again", name),
		}
	}
	// The system's table of types may lack these, and a browser runs no module under another.
	kinds := map[string]string{".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
	c.SetContentType(cmp.Or(kinds[path.Ext(name)], "text/plain") + "; charset=utf-8")
	c.Response.Header.Set(fasthttp.HeaderContentSecurityPolicy, pagePolicy)
	c.Response.Header.Set(fasthttp.HeaderCacheControl, "no-cache")
	c.SetBody(file)
	return nil
}
