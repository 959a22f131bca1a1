package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"treepo/internal/sys/child"
	"treepo/trainer/agent"
)

// An mcpServer keeps connections that no call is using. Each call has one to itself, so a
// server that hangs or dies takes no other episode with it.
type mcpServer struct {
	server
	options Options
	schemas []json.RawMessage

	mu   sync.Mutex
	idle []*connection
}

type connection struct {
	*mcp.ClientSession
	kill  context.CancelFunc
	ended atomic.Bool // by the server, or by its death
}

// call marks a failure as [agent.ErrUnavailable] if the request is known not to have reached the tool.
func (c *connection) call(ctx context.Context, tool string, arguments json.RawMessage) (*mcp.CallToolResult, error) {
	if c.ended.Load() {
		return nil, fmt.Errorf("%w: the MCP server has closed the connection", agent.ErrUnavailable)
	}
	answer, err := c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if errors.Is(err, mcp.ErrSessionMissing) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, fmt.Errorf("%w: %w", agent.ErrUnavailable, err)
	}
	// The SDK reports its transport's failures under the codes that JSON-RPC leaves to implementations.
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && (refusal.Code > -32000 || refusal.Code < -32099) {
		text := &mcp.TextContent{Text: agent.Failure(tool, refusal.Message).Text}
		return &mcp.CallToolResult{Content: []mcp.Content{text}, IsError: true}, nil
	}
	return answer, err
}

func (c *connection) end(broken bool) {
	if broken {
		c.kill()
	}
	_ = c.Close() // nothing more is asked of it
	c.kill()
}

func (s *Set) openMCP(ctx context.Context, o Options, c server, _ json.RawMessage) (agent.Environment, error) {
	if (len(c.Command) == 0) == (c.URL == "") {
		return nil, errors.New("an MCP server needs one of config.command and config.url; give one")
	}
	m := &mcpServer{server: c, options: o}
	first, err := m.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("the MCP server does not answer: %w; check its command or url", err)
	}
	m.idle = []*connection{first}
	s.closers = append(s.closers, m.close)
	var tools []function
	for tool, err := range first.Tools(ctx, nil) {
		if err != nil {
			return nil, fmt.Errorf("the MCP server does not list its tools: %w", err)
		}
		tools = append(tools, function{tool.Name, tool.Description, tool.InputSchema})
	}
	m.schemas, err = c.selected(tools)
	return m, err
}

func (m *mcpServer) connect(ctx context.Context) (*connection, error) {
	life, kill := context.WithCancel(context.Background())
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: m.URL}
	if m.URL == "" {
		cmd := child.Command(life, m.Command[0], m.Command[1:]...)
		cmd.Env, cmd.Stderr = os.Environ(), m.options.Log
		for name, value := range m.Env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		transport = &mcp.CommandTransport{Command: cmd}
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "treepo", Version: "1"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		kill()
		return nil, err
	}
	c := &connection{ClientSession: session, kill: kill}
	go func() {
		_ = session.Wait() // a call that is under way gets the cause itself
		c.ended.Store(true)
	}()
	return c, nil
}

// takeIdle returns a connection that no call is using, or nil.
func (m *mcpServer) takeIdle() (c *connection) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if last := len(m.idle) - 1; last >= 0 {
		c, m.idle = m.idle[last], m.idle[:last]
	}
	return c
}

// callShared runs a call on an idle connection, or on a new one. A server may have ended an idle one meanwhile,
// by a restart for instance. MCP then has the client start a new session.
func (m *mcpServer) callShared(
	ctx context.Context, tool string, arguments json.RawMessage,
) (answer *mcp.CallToolResult, err error) {
	for {
		c := m.takeIdle()
		fresh := c == nil
		if fresh {
			c, err = m.connect(ctx)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", agent.ErrUnavailable, err)
			}
		}
		answer, err = c.call(ctx, tool, arguments)
		if err == nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.idle = append(m.idle, c)
			return answer, nil
		}
		c.end(true)
		if fresh || !errors.Is(err, agent.ErrUnavailable) {
			return nil, err
		}
	}
}

func (m *mcpServer) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.idle {
		c.end(false)
	}
	m.idle = nil
}

func (m *mcpServer) Tools() []json.RawMessage { return m.schemas }

func (m *mcpServer) Start(ctx context.Context, _ agent.Task) (agent.Session, error) {
	if !m.Stateful {
		return &mcpSession{mcpServer: m}, nil
	}
	if own := m.takeIdle(); own != nil { // the one that listed the tools
		return &mcpSession{mcpServer: m, own: own}, nil
	}
	own, err := m.connect(ctx)
	if err != nil {
		return nil, err
	}
	return &mcpSession{mcpServer: m, own: own}, nil
}

type mcpSession struct {
	*mcpServer
	own    *connection // if the server has state
	broken bool
}

func (s *mcpSession) Call(ctx context.Context, tool string, arguments json.RawMessage) (r agent.Result, err error) {
	call := s.callShared
	if s.own != nil {
		call = s.own.call
	}
	answer, err := call(ctx, tool, arguments)
	s.broken = err != nil
	if s.broken {
		return r, err
	}
	var texts []string
	for _, content := range answer.Content {
		text, ok := textOf(content)
		if !ok {
			return agent.Failure(tool, "its result is not text"), nil
		}
		texts = append(texts, text)
	}
	if texts == nil && answer.StructuredContent != nil {
		text, _ := json.Marshal(answer.StructuredContent) // it came as JSON
		texts = []string{string(text)}
	}
	return agent.Result{Text: strings.Join(texts, "\n"), Failed: answer.IsError}, nil
}

func textOf(content mcp.Content) (text string, ok bool) {
	switch c := content.(type) {
	case *mcp.TextContent:
		return c.Text, true
	case *mcp.ResourceLink:
		return c.URI, true
	case *mcp.EmbeddedResource:
		if c.Resource != nil && len(c.Resource.Blob) == 0 {
			return c.Resource.Text, true
		}
	}
	return "", false
}

func (s *mcpSession) Fork() agent.Session {
	if s.Stateful {
		return nil
	}
	return &mcpSession{mcpServer: s.mcpServer}
}

func (s *mcpSession) Close() {
	if s.own != nil {
		s.own.end(s.broken)
	}
}
