package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"treepo/internal/rollout"
	"treepo/trainer/agent"
)

// open writes files, of which tools.yaml and functions.py are the two that a run names.
func open(t *testing.T, limit time.Duration, files map[string]string) (*Set, error) {
	t.Helper()
	o, dir := Options{Python: "python3", Workers: 2, Limit: limit, MaxResultLength: 10, Log: t.Output()}, t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if files["tools.yaml"] != "" {
		o.ConfigPath = filepath.Join(dir, "tools.yaml")
	}
	if files["functions.py"] != "" {
		o.FunctionPath = filepath.Join(dir, "functions.py")
	}
	s, err := Open(t.Context(), o)
	if err == nil {
		t.Cleanup(s.Close)
	}
	return s, err
}

func start(t *testing.T, files map[string]string, task agent.Task) (agent.Environment, agent.Session) {
	t.Helper()
	set, err := open(t, time.Hour, files)
	if err != nil {
		t.Fatal(err)
	}
	s, err := set.Environments[0].Start(t.Context(), task)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return set.Environments[0], s
}

func expect(t *testing.T, s agent.Session, tool, arguments string, want agent.Result) {
	t.Helper()
	if got, err := s.Call(t.Context(), tool, json.RawMessage(arguments)); err != nil || got != want {
		t.Errorf("%s(%s): got %+v, %v; want %+v", tool, arguments, got, err, want)
	}
}

const class = `
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import ToolResponse
from verl.utils.rollout_trace import rollout_trace_op

class Total(BaseTool):
    async def create(self, instance_id=None, create_kwargs=None):
        self.start = create_kwargs["start"]
        return await super().create(instance_id)

    @rollout_trace_op
    async def execute(self, instance_id, parameters, agent_data):
        fields = agent_data.extra_fields
        fields["total"] = fields.get("total", self.start) + parameters["n"] * self.config["scale"]
        return ToolResponse(text=str(fields["total"])), 0.5, {}
`

const functions = `
import os, time
from verl.tools.function_tool import function_tool

@function_tool("act", schema={"type": "function", "function": {"name": "act", "description": "d"}})
async def anything(how):
    if how == "die":
        os._exit(1)
    if how == "hang":
        time.sleep(1e6)
    return {"flood": "a" + "x" * 10**7 + "z", "dict": ({"é": 1}, 2), "pid": os.getpid()}[how]
`

const config = "tools:\n  - class_name: mine.Total\n    config: {type: native, scale: 10}\n" +
	"    tool_schema: {type: function, function: {name: total, description: d}}\n"

func TestVerlsToolsRunUnchanged(t *testing.T) {
	e, s := start(t, map[string]string{"tools.yaml": config, "mine.py": class, "functions.py": functions},
		agent.Task{ExtraInfo: []byte(`{"tools_kwargs": {"total": {"create_kwargs": {"start": 5}}}}`)})
	if got := fmt.Sprintf("%s", e.Tools()); !strings.HasPrefix(got,
		`[{"type": "function", "function": {"name": "total"`) {
		t.Errorf("the tools are %s", got)
	}
	expect(t, s, "total", `{"n": 1}`, agent.Result{Text: "15", Reward: 0.5})
	fork := s.Fork()
	expect(t, s, "total", `{"n": 1}`, agent.Result{Text: "25", Reward: 0.5})
	expect(t, fork, "total", `{"n": 2}`, agent.Result{Text: "35", Reward: 0.5})
	expect(t, s, "act", `{"how": "dict"}`, agent.Result{Text: `{"é": 1}`, Reward: 2})
	expect(t, s, "act", `{"how": "flood"}`, agent.Result{Text: "a" + strings.Repeat("x", 20) + "z"})
	expect(t, s, "act", `{"how": "else"}`, agent.Result{Text: "Error executing tool 'act': 'else'", Failed: true})
	if _, err := s.Call(t.Context(), "act", []byte(`{"how": "die"}`)); err == nil {
		t.Error("a dead process gave a result")
	}
	expect(t, fork, "total", `{"n": 1}`, agent.Result{Text: "45", Reward: 0.5})
}

func TestAPythonProcessThatEndsBetweenCallsCostsNoEpisode(t *testing.T) {
	_, s := start(t, map[string]string{"functions.py": functions}, agent.Task{})
	r, err := s.Call(t.Context(), "act", []byte(`{"how": "pid"}`))
	pid, _ := strconv.Atoi(r.Text)
	if err != nil || pid <= 0 {
		t.Fatalf("got %+v, %v", r, err)
	}
	process, _ := os.FindProcess(pid)
	_ = process.Kill()
	_, _ = process.Wait()
	expect(t, s, "act", `{"how": "dict"}`, agent.Result{Text: `{"é": 1}`, Reward: 2})
}

func TestAPythonToolThatHangsIsKilled(t *testing.T) {
	set, err := open(t, time.Hour, map[string]string{"functions.py": functions})
	if err != nil {
		t.Fatal(err)
	}
	set.Environments[0].(*pythonTools).pool.Limit = time.Millisecond
	s, _ := set.Environments[0].Start(t.Context(), agent.Task{})
	if _, err := s.Call(t.Context(), "act", []byte(`{"how": "hang"}`)); !errors.Is(err, agent.ErrTimeLimit) {
		t.Errorf("got %v", err)
	}
}

func TestAnMCPServerOverHTTP(t *testing.T) {
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server {
		server := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
		for _, name := range []string{"double", "hidden"} {
			mcp.AddTool(server, &mcp.Tool{Name: name},
				func(_ context.Context, _ *mcp.CallToolRequest, in struct{ N int }) (*mcp.CallToolResult, any, error) {
					return &mcp.CallToolResult{
						Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(2 * in.N)}},
					}, nil, nil
				})
		}
		return server
	}, nil)
	site := httptest.NewServer(handler)
	t.Cleanup(site.Close)
	e, s := start(t, map[string]string{
		"tools.yaml": fmt.Sprintf("tools: [{config: {type: mcp, url: %q, tools: [double]}}]", site.URL),
	}, agent.Task{})
	if len(e.Tools()) != 1 || gjson.GetBytes(e.Tools()[0], "function.parameters.properties.N.type").Str != "integer" {
		t.Errorf("the tools are %s", e.Tools())
	}
	expect(t, s.Fork(), "double", `{"N": 4}`, agent.Result{Text: "8"})
	if got, err := s.Call(t.Context(), "double", []byte(`{"N": "x"}`)); err != nil || !got.Failed {
		t.Errorf("a wrong argument gives %+v, %v", got, err)
	}
}

// mcpHandler serves a tool that gives a resource and a link to one, or else fails at the level of the protocol.
func mcpHandler() http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
	server.AddTool(&mcp.Tool{Name: "files.read", InputSchema: json.RawMessage(`{"type": "object"}`)},
		func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if gjson.GetBytes(r.Params.Arguments, "fail").Bool() {
				return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "oops"}
			}
			return &mcp.CallToolResult{Content: []mcp.Content{
				&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "file:///a", Text: "A"}},
				&mcp.ResourceLink{URI: "file:///b", Name: "b"},
			}}, nil
		})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

func TestAnMCPServerMayRefuseRestartOrBeDown(t *testing.T) {
	var handler atomic.Value
	handler.Store(mcpHandler())
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		handler.Load().(http.Handler).ServeHTTP(w, r)
	}))
	t.Cleanup(site.Close)
	e, s := start(t, map[string]string{"tools.yaml": fmt.Sprintf("tools: [{config: {type: mcp, url: %q}}]", site.URL)},
		agent.Task{})
	if _, err := rollout.ToolsOf([]agent.Environment{e}); err != nil {
		t.Errorf("MCP allows a dot in a name: %v", err)
	}
	expect(t, s, "files.read", `{"fail": true}`,
		agent.Result{Text: "Error executing tool 'files.read': oops", Failed: true})
	handler.Store(mcpHandler()) // which knows no session
	expect(t, s, "files.read", `{}`, agent.Result{Text: "A\nfile:///b"})
	site.Listener.Close()
	site.CloseClientConnections()
	site.Close()
	if _, err := s.Call(t.Context(), "files.read", []byte(`{}`)); !errors.Is(err, agent.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}

func TestAnOpenEnvSessionAnswersPingsBetweenCallsAndKnowsWhenItWasEnded(t *testing.T) {
	pinged := make(chan error)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _ := websocket.Accept(w, r, nil)
		defer conn.CloseNow() //nolint:errcheck
		var m struct{ Type string }
		if wsjson.Read(r.Context(), conn, &m) != nil || m.Type != "reset" {
			return
		}
		_ = wsjson.Write(r.Context(), conn, map[string]any{"type": "observation"})
		ctx, cancel := context.WithTimeout(conn.CloseRead(r.Context()), 20*time.Second)
		defer cancel()
		pinged <- errors.Join(conn.Ping(ctx), conn.Close(websocket.StatusGoingAway, ""))
	}))
	t.Cleanup(site.Close)
	_, s := start(t, map[string]string{"tools.yaml": fmt.Sprintf(
		"tools: [{config: {type: openenv, url: %q}, tool_schema: {function: {name: guess}}}]", site.URL,
	)}, agent.Task{})
	if err := <-pinged; err != nil {
		t.Errorf("an idle session does not answer: %v", err)
	}
	if _, err := s.Call(t.Context(), "guess", []byte(`{}`)); !errors.Is(err, agent.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}

func TestOpenEnvGetsTheSeedAndTheAction(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _ := websocket.Accept(w, r, nil)
		defer conn.CloseNow() //nolint:errcheck
		var m struct {
			Type string
			Data struct{ Seed, Level, Guess int }
		}
		for wsjson.Read(r.Context(), conn, &m) == nil && m.Type != "close" {
			right := m.Data.Guess == m.Data.Seed+m.Data.Level
			_ = wsjson.Write(r.Context(), conn, map[string]any{"type": "observation", "data": map[string]any{
				"observation": map[string]int{"guess": m.Data.Guess}, "reward": right, "done": right,
			}})
		}
	}))
	t.Cleanup(site.Close)
	_, s := start(t, map[string]string{"tools.yaml": fmt.Sprintf(
		"tools: [{config: {type: openenv, url: %q}, tool_schema: {function: {name: guess}}}]", site.URL,
	)}, agent.Task{Seed: 7, ExtraInfo: []byte(`{"tools_kwargs": {"guess": {"create_kwargs": {"level": 2}}}}`)})
	expect(t, s, "guess", `{"guess": 7}`, agent.Result{Text: `{"guess":7}`})
	expect(t, s, "guess", `{"guess": 9}`, agent.Result{Text: `{"guess":9}`, Reward: 1, Done: true})
	if s.Fork() != nil {
		t.Error("it claims to copy the server's state")
	}
}

func TestMistakesInTheConfigAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"tool: []":                                            "no list under the key tools",
		"tools: [{config: {type: web}}]":                      `tool 1: config.type is "web"`,
		"tools: [{config: {type: native}}]":                   "no class_name",
		"tools: [{class_name: absent.Tool}]":                  "No module named 'absent'",
		"tools: [{config: {type: mcp}}]":                      "config.command and config.url",
		"tools: [{config: {type: mcp, comand: [a]}}]":         `"comand"`,
		"tools: [{config: {type: mcp, command: [./absent]}}]": "does not answer",
		"tools: &a [{config: *a}]":                            "contains itself",
	} {
		if _, err := open(t, time.Hour, map[string]string{"tools.yaml": text}); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(config)
	f.Fuzz(func(t *testing.T, text string) {
		entries, _ := parseConfig("tools.yaml", text)
		for _, e := range entries {
			if config, schema, err := e.asJSON(); err == nil && (!json.Valid(config) || !json.Valid(schema)) {
				t.Fatalf("got %s and %s", config, schema)
			}
		}
	})
}

func TestAPlainRunCopiesNoStateOfATool(t *testing.T) {
	_, s := start(t, map[string]string{"tools.yaml": config, "mine.py": class, "functions.py": functions},
		agent.Task{Plain: true, ExtraInfo: []byte(`{"tools_kwargs": {"total": {"create_kwargs": {"start": 5}}}}`)})
	expect(t, s, "act", `{"how": "dict"}`, agent.Result{Text: `{"é": 1}`, Reward: 2})
	if s.Fork() == nil {
		t.Error("a session with no state cannot fork")
	}
	expect(t, s, "total", `{"n": 1}`, agent.Result{Text: "15", Reward: 0.5})
	if s.Fork() != nil {
		t.Error("two episodes got one state, which may be the handle of a sandbox")
	}
}
