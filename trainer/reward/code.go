package reward

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"golang.org/x/sync/semaphore"

	"treepo/internal/reward/sandbox"
)

// CodeOptions set the scores of the code reward, and how programs run.
type CodeOptions struct {
	Right             float64 `key:"right" default:"1" help:"the score of a program that passes every test"`
	Wrong             float64 `key:"wrong" default:"-1" help:"the score of a program that fails any test"`
	Invalid           float64 `key:"invalid" default:"-0.2" help:"the score of a response that is not valid Python"`
	Timeout           float64 `key:"timeout" default:"6" in:"(0,3600]" help:"seconds for one test"`
	MemoryLimitMB     int     `key:"memory_limit_mb" default:"1024" in:"[32,1048576]" help:"the memory limit of each process, and the size limit of its files"`
	Processes         int     `key:"processes" default:"8" in:"[1,4096]" help:"most processes and threads in one test"`
	OutputLimitMB     int     `key:"output_limit_mb" default:"8" in:"[1,32]" help:"most output that one test may print"`
	SharedInterpreter bool    `key:"shared_interpreter" default:"false" help:"run assertions in the program's own process, for tests that patch or subclass it; a program can then cheat"`
	Python            string  `key:"python" default:"/usr/bin/python3" path:"true" help:"the interpreter that runs generated programs: Python 3.10 or later"`
	Sandbox           string  `key:"sandbox" default:"bubblewrap" oneof:"bubblewrap none" help:"how generated code is isolated; none runs it with full access to your files and network"`
}

// SandboxOptions name a service that runs programs in place of this machine.
type SandboxOptions struct {
	URL           string `key:"url" help:"a SandboxFusion server that runs the code reward's programs"`
	MaxConcurrent int    `key:"max_concurrent" default:"64" in:"[1,)" help:"most concurrent requests to the SandboxFusion server"`
	MemoryLimitMB int    `key:"memory_limit_mb" default:"1024" in:"[1,)" help:"the memory limit of a program on the SandboxFusion server"`
}

// An examiner runs the tests of programs.
type examiner struct {
	runner  sandbox.Runner
	harness string
	slots   *semaphore.Weighted // limits the programs under test
	share   bool                // score the fraction of tests that pass, as verl does
	CodeOptions
}

func (e examiner) open(ctx context.Context, s *Scorer) (_ preparer, err error) {
	o, service := s.options.Code, s.options.Sandbox
	e.harness, e.slots, e.CodeOptions = harness(), s.programs, o
	// One more process runs the assertions.
	limits := sandbox.Limits{
		Time: seconds(o.Timeout), MemoryMB: o.MemoryLimitMB, Processes: o.Processes + 1,
		OutputBytes: o.OutputLimitMB << 20,
	}
	switch {
	case service.URL != "":
		limits.MemoryMB = service.MemoryLimitMB
		e.runner, err = sandbox.Service(service.URL, limits)
		if err != nil {
			return nil, fmt.Errorf("reward_model.sandbox_fusion.url %w", err)
		}
	case o.Sandbox == "none":
		fmt.Fprintln(s.options.Log,
			"warning: rewards.code.sandbox=none, so generated code can read and change your files, and use the network")
		e.runner, err = sandbox.Bare(o.Python, limits)
		if err != nil {
			return nil, fmt.Errorf("rewards.code.python: %w", err)
		}
	default:
		e.runner, err = sandbox.Bubblewrap(ctx, o.Python, limits)
		if err != nil {
			return nil, fmt.Errorf("the code reward has no sandbox: %w; "+
				"install bubblewrap, check rewards.code.python, or set reward_model.sandbox_fusion.url; "+
				"rewards.code.sandbox=none runs generated code with no protection", err)
		}
	}
	return func(t Task) (grader, error) {
		tests, err := t.codeTests()
		return func(ctx context.Context, response string) (Result, error) {
			return e.examine(ctx, programIn(response, tests), tests)
		}, err
	}, nil
}

func (e examiner) examine(ctx context.Context, program string, tests []codeTest) (Result, error) {
	if err := e.slots.Acquire(ctx, 1); err != nil {
		return Result{}, err
	}
	defer e.slots.Release(1)
	r, passed := Result{NoAnswers: true}, 0
	for i, test := range tests {
		fault, err := e.run(ctx, program, test)
		switch {
		case err != nil:
			return Result{}, err
		case fault == "":
			passed++
			continue
		case fault == notPython:
			return e.pay(Result{NoAnswers: true, Why: fault}, e.Invalid, 0), nil
		case fault == tooSlow: // the other tests might each take as long
			return e.pay(Result{NoAnswers: true, Why: fmt.Sprintf("test %d %s", i+1, fault), TimedOut: true},
				e.Wrong, 0), nil
		case r.Why == "":
			r.Why = fmt.Sprintf("test %d %s", i+1, fault)
		}
		if !e.share {
			break
		}
	}
	if passed < len(tests) {
		return e.pay(r, e.Wrong, float64(passed)/float64(len(tests))), nil
	}
	r.Acc = 1
	return e.pay(r, e.Right, 1), nil
}

func (e examiner) pay(r Result, score, share float64) Result {
	r.Score = score
	if e.share {
		r.Score = share
	}
	return r
}

const notPython, tooSlow = "it is not valid Python", "reached the time limit"

// run returns why a test failed, or "". An assertion passes only if the harness then prints a secret token, so a
// program cannot pass by exiting early.
func (e examiner) run(ctx context.Context, program string, test codeTest) (fault string, err error) {
	if strings.TrimSpace(program) == "" {
		return notPython, nil
	}
	token := rand.Text()
	input, err := harnessInput(program, test, token, !e.SharedInterpreter)
	if err != nil {
		return "", err
	}
	o, err := e.runner.Run(ctx, e.harness, input)
	stderr := strings.TrimSpace(o.Stderr)
	lastWords := stderr[strings.LastIndexByte(stderr, '\n')+1:]
	switch status, output, _ := strings.Cut(o.Stdout, "\n"); {
	case err != nil:
		return "", err
	case o.TimedOut:
		return tooSlow, nil
	case status == "invalid":
		return notPython, nil
	case o.Flooded:
		return "printed too much", nil
	case status != "valid":
		return "", fmt.Errorf("a test did not start: %.200q; check the row's tests, and the limits under rewards.code",
			lastWords)
	case o.Failed:
		return fmt.Sprintf("failed: %.200s", lastWords), nil
	case test.assertion != "" && output != `"`+token+`"`:
		return "ended before its assertion", nil
	case test.assertion == "" && !test.accepts(output):
		return fmt.Sprintf("gave %.80q", output), nil
	}
	return "", nil
}
