package main

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const asCommand = "TREEPO_TEST_AS_COMMAND"

// TestMain lets the tests run this binary as the command, with real streams, signals and exit statuses.
func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func command(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), asCommand+"=1", "HF_HUB_OFFLINE=1", "HF_HUB_CACHE="+t.TempDir(),
		"GORACE=atexit_sleep_ms=0")
	return cmd
}

// run fails unless the command exits with status.
func run(t *testing.T, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, log strings.Builder
	cmd := command(t, args...)
	cmd.Stdout, cmd.Stderr = &out, &log
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		check(t, err)
	}
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Fatalf("treepo %q exited with %d; want %d:\n%s", args, got, status, &log)
	}
	return out.String(), log.String()
}

// A process is a command that runs beside the test.
type process struct {
	*exec.Cmd
	log *bufio.Reader
}

func background(t *testing.T, args ...string) process {
	t.Helper()
	cmd := command(t, args...)
	log, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return process{cmd, bufio.NewReader(log)}
}

// await returns what follows text on the first line of the log that has it.
func (p process) await(t *testing.T, text string) string {
	t.Helper()
	for seen := ""; ; {
		line, err := p.log.ReadString('\n')
		if _, rest, ok := strings.Cut(line, text); ok {
			return strings.TrimSpace(rest)
		}
		seen += line
		if err != nil {
			t.Fatalf("the log ended without %q:\n%s", text, seen)
		}
	}
}

func (p process) wait() (status int, log string) {
	rest, _ := io.ReadAll(p.log)
	_ = p.Wait() // the status says it all
	return p.ProcessState.ExitCode(), string(rest)
}

// on returns a command line that runs a model.
func on(model, name string, flags ...string) []string {
	args := []string{name}
	for _, flag := range [][]string{{"--model", model}, {"--threads", "1"}, {"--kv-cache-memory", "8MiB"}} {
		if !slices.Contains(flags, flag[0]) {
			args = append(args, flag...)
		}
	}
	return append(args, flags...)
}

func serve(t *testing.T, model string, flags ...string) (p process, url string) {
	t.Helper()
	p = background(t, on(model, "serve", append(flags, "--port", "0")...)...)
	return p, "http://" + p.await(t, " at http://")
}

func file(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}
