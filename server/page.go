package server

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"io/fs"

	"github.com/valyala/fasthttp"
)

//go:embed page
var pageFiles embed.FS

// servePage sends one document. Its policy lets only its own script and style run, and those reach only this server.
func servePage(c *fasthttp.RequestCtx) error {
	read := func(pattern string) (text []byte, hash string) {
		names, _ := fs.Glob(pageFiles, "page/"+pattern)
		for _, name := range names {
			file, _ := pageFiles.ReadFile(name) // it is embedded
			text = append(text, file...)
		}
		sum := sha256.Sum256(text)
		return text, "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	page, _ := read("index.html")
	style, styleHash := read("*.css")
	script, scriptHash := read("*.js")
	c.Response.Header.Set(fasthttp.HeaderContentSecurityPolicy, fmt.Sprintf(
		"default-src 'none'; script-src %s; style-src %s; connect-src 'self'; img-src data:; base-uri 'none'; "+
			"form-action 'none'; frame-ancestors 'none'", scriptHash, styleHash))
	c.SetContentType("text/html; charset=utf-8")
	c.SetBody(bytes.Replace(bytes.Replace(page, []byte("/*style*/"), style, 1), []byte("/*script*/"), script, 1))
	return nil
}
