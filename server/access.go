package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/url"
	"strings"

	"github.com/valyala/fasthttp"
)

// An access says who may use a route.
type access int

const (
	public   access = iota // anyone
	keyed                  // whoever has the key, if there is one
	private                // as keyed, and it shows files
	changing               // as keyed, and with no key only on loopback
)

func forbidden(message string) error {
	return &failure{status: fasthttp.StatusForbidden, message: message}
}

func (s *Server) admit(c *fasthttp.RequestCtx, a access) error {
	origin := string(c.Request.Header.Peek(fasthttp.HeaderOrigin))
	switch {
	case a == public:
		return nil
	case s.options.APIKey != "":
		if s.hasKey(c) { // which another site's page cannot have
			return nil
		}
		c.Response.Header.Set(fasthttp.HeaderWWWAuthenticate, "Bearer")
		return &failure{
			status:  fasthttp.StatusUnauthorized,
			message: `the API key is missing or wrong; send it as "Authorization: Bearer KEY"`,
			code:    "invalid_api_key",
		}
	case origin != "" && !sameHost(origin, string(c.Host())):
		return forbidden("a page from another origin may not use this server; open the server's own page")
	case (origin != "" || a == private) && !s.exposed.Load() && !isLocalName(string(c.Host())):
		// Any site can make its own name point to 127.0.0.1.
		return forbidden("a page must reach this server as localhost or by its address; " +
			"use one of those, or start the server with --api-key")
	case a == changing && s.exposed.Load():
		return forbidden("this route changes the server, which is open to the network; start it with --api-key")
	}
	return nil
}

func (s *Server) hasKey(c *fasthttp.RequestCtx) bool {
	scheme, key, _ := strings.Cut(string(c.Request.Header.Peek(fasthttp.HeaderAuthorization)), " ")
	// Hashes have one length, so the time taken does not tell the key's.
	got := sha256.Sum256([]byte(strings.TrimSpace(key)))
	want := sha256.Sum256([]byte(s.options.APIKey))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

func sameHost(origin, host string) bool {
	u, err := url.Parse(origin)
	return err == nil && u.Host != "" && strings.EqualFold(u.Host, host)
}

func isLocalName(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	return name == "localhost" || strings.HasSuffix(name, ".localhost") || net.ParseIP(name) != nil
}
