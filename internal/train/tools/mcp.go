package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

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
	kill context.CancelFunc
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
	return &connection{session, kill}, nil
}

// take returns a connection that is idle, or a new one.
func (m *mcpServer) take(ctx context.Context) (c *connection, err error) {
	m.mu.Lock()
	if last := len(m.idle) - 1; last >= 0 {
		c, m.idle = m.idle[last], m.idle[:last]
	}
	m.mu.Unlock()
	if c != nil {
		return c, nil
	}
	return m.connect(ctx)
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
	own, err := m.take(ctx)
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
	c := s.own
	if c == nil {
		c, err = s.take(ctx)
		if err != nil {
			return r, err
		}
		defer s.giveBack(c)
	}
	answer, err := c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code == jsonrpc.CodeInvalidParams {
		return agent.Failure(tool, refusal.Message), nil
	}
	s.broken = err != nil
	if s.broken {
		return r, err
	}
	var texts []string
	for _, content := range answer.Content {
		text, ok := content.(*mcp.TextContent)
		if !ok {
			return agent.Failure(tool, "its result is not text"), nil
		}
		texts = append(texts, text.Text)
	}
	if texts == nil && answer.StructuredContent != nil {
		text, _ := json.Marshal(answer.StructuredContent) // it came as JSON
		texts = []string{string(text)}
	}
	return agent.Result{Text: strings.Join(texts, "\n"), Failed: answer.IsError}, nil
}

func (s *mcpSession) giveBack(c *connection) {
	if s.broken {
		c.end(true)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, c)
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
