package sandbox

import (
	"context"
	"fmt"
	"time"

	"treepo/internal/sys/webcall"
)

// service is a server with SandboxFusion's /run_code.
type service struct {
	*webcall.Service
	limits Limits
}

// Service returns a runner that posts to an address. The limit on processes is the service's own.
func Service(address string, l Limits) (Runner, error) {
	const slack = 30 * time.Second // for its queue, and its start
	s, err := webcall.New(address, "/run_code", "", l.Time+slack)
	return service{s, l}, err
}

func (s service) Run(ctx context.Context, program, stdin string) (Outcome, error) {
	var reply struct {
		Status, Message string
		Run             struct {
			Status, Stdout, Stderr string
			ReturnCode             int `json:"return_code"`
		} `json:"run_result"`
	}
	request := map[string]any{
		"language": "python", "code": program, "stdin": stdin, "run_timeout": s.limits.Time.Seconds(),
		"memory_limit_MB": s.limits.MemoryMB,
	}
	if err := s.Post(ctx, request, &reply); err != nil {
		return Outcome{}, err
	}
	run := reply.Run
	if reply.Status == "SandboxError" || run.Status != "Finished" && run.Status != "TimeLimitExceeded" {
		return Outcome{}, fmt.Errorf("%s did not run the program: %.200q",
			s.Service, reply.Status+" "+reply.Message+run.Stderr)
	}
	return Outcome{
		run.Stdout, run.Stderr, run.ReturnCode != 0, run.Status != "Finished",
		max(len(run.Stdout), len(run.Stderr)) > s.limits.OutputBytes,
	}, nil
}
