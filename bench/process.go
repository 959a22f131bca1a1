package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"treepo/internal/sys/child"
)

// peakMemory returns the most that a process has had resident, or 0 if the system does not tell.
// getrusage would not do: a child starts with its parent's peak.
func peakMemory(pid int) float64 {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kilobytes float64
	_, _ = fmt.Sscan(rest, &kilobytes)
	return kilobytes * 1024
}

// runProgram times the treepo command, from its start to its end.
func (b *bench) runProgram(ctx context.Context, args ...string) (t measurement, err error) {
	var log bytes.Buffer
	cmd := child.Command(ctx, b.Program, args...)
	cmd.Stderr = &log
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return t, err
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for tick := time.Tick(20 * time.Millisecond); ; {
		select {
		case <-tick:
			t.Memory = max(t.Memory, peakMemory(cmd.Process.Pid))
		case err := <-ended:
			if err != nil {
				return t, fmt.Errorf("treepo %s failed (%w): %s", args[0], err, log.Bytes()[max(0, log.Len()-1000):])
			}
			t.Seconds = time.Since(start).Seconds()
			return t, nil
		}
	}
}

// writeData makes a file of prompts, whose reward needs no truth, and returns its path.
func (b *bench) writeData(prompts [][]int32) (string, error) {
	var text bytes.Buffer
	for _, ids := range prompts {
		// numbers always encode
		_ = json.NewEncoder(&text).Encode(map[string]any{"prompt": ids, "data_source": "treepo/writing"})
	}
	path := filepath.Join(b.scratch, "prompts.jsonl")
	return path, os.WriteFile(path, text.Bytes(), 0o666)
}
