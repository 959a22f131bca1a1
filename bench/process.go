package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"treepo/engine"
)

// runPeer returns what a program prints.
func runPeer(ctx context.Context, program string, args ...string) ([]byte, error) {
	out, err := exec.CommandContext(ctx, program, args...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%s failed (%w): %s", program, err, failed.Stderr[max(0, len(failed.Stderr)-1000):])
	}
	return out, err
}

// peakMemory returns the most that this process has had resident.
func peakMemory() string {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kilobytes int64
	if _, err := fmt.Sscan(rest, &kilobytes); err != nil {
		return "not known on this system"
	}
	return engine.Bytes(kilobytes << 10).String()
}
