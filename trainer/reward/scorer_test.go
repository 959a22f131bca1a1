package reward

import (
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestSources(t *testing.T) {
	s := newScorer(t, func(o *Options) { o.Mix = []string{"my/* = steps", "AMC = logic"} })
	for source, want := range map[string]string{
		"MATH": "math", "math": "math_dapo", "aime24": "math_dapo", "AIME": "math", "numina_aops": "math",
		"x/deepscaler-1": "math", "taco": "code_share",
		"treepo/code": "code", "a-countdown": "countdown", "my/set": "steps", "AMC": "logic", "treepo/custom": "",
		"gsm8k": "",
	} {
		if got := s.Name(source); got != want {
			t.Errorf("%s has the reward %q, want %q", source, got, want)
		}
	}
	for rule, cause := range map[string]string{
		"math": "write a rule", "a = ": "write a rule", "a = math format": "write a rule", "a = maths": "has maths",
		"a = math+math": "twice", "a = 1.2.3*math": "weight",
	} {
		o := DefaultOptions()
		o.Mix = []string{rule}
		_, err := New(o)
		mentions(t, err, cause)
	}
}

func TestAMixIsAWeightedSum(t *testing.T) {
	s := newScorer(t, func(o *Options) {
		o.Mix = []string{"a = math + 0.25*format - 2*steps"}
		o.Format.Rules = file(t, "f.yaml", "words: {max: 4}")
		o.Math.Right = 3
	})
	task := Task{"a", []byte(`5`), []byte(`{"truths": {"format": {"required": "so"}, "steps": 6}}`)}
	got := verdict(t, s, task, "2+3=5\nso \\boxed{5}")
	parts := map[string]float64{"math": 3, "format": 1, "steps": 0.2, "steps/paid_steps": 1, "steps/false_steps": 0}
	if math.Abs(got.Score-2.85) > 1e-12 || got.Acc != 1 || !maps.Equal(got.Parts, parts) ||
		got.Credits[0] != (Credit{5, -0.4}) {
		t.Errorf("got %+v", got)
	}
	expect(t, s, task, map[string]float64{`\boxed{5}`: 3, `so it is this \boxed{5}`: 3, `so \boxed{6}`: -0.75})
}

func own(f func(ctx context.Context, response string) (float64, error)) func(*Options) {
	return func(o *Options) {
		o.Own = map[string]Reward{"own": Func(func(ctx context.Context, _ Task, response string) (Result, error) {
			score, err := f(ctx, response)
			return Result{Score: score}, err
		})}
	}
}

func TestABrokenRewardIsTriedAgainAndIsNeverAScore(t *testing.T) {
	var calls atomic.Int32
	s := newScorer(t, own(func(_ context.Context, response string) (float64, error) {
		switch call := calls.Add(1); {
		case response == "nan":
			return math.NaN(), nil
		case response == "panic":
			panic("oh")
		case response == "error" || call < 4:
			return 0, errors.New("no")
		}
		return 7, nil
	}))
	expect(t, s, Task{DataSource: "own"}, map[string]float64{"at last": 7})
	for response, cause := range map[string]string{
		"nan": "not finite", "panic": "panicked: oh", "error": "no; it was tried 4 times",
	} {
		_, err := s.Score(t.Context(), Task{DataSource: "own"}, "fine", response)
		mentions(t, err, cause)
		if !errors.Is(err, ErrBroken) {
			t.Errorf("%v is not ErrBroken", err)
		}
	}
}

func TestResponsesAreScoredAtOnceAndAStuckOneStallsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // whose clock moves only when all else waits
		var together sync.WaitGroup
		together.Add(3)
		s := newScorer(t, own(func(_ context.Context, response string) (float64, error) {
			together.Done()
			together.Wait()
			if response == "stuck" {
				<-t.Context().Done()
			}
			return 1, nil
		}))
		got, err := s.Score(t.Context(), Task{DataSource: "own"}, "a", "stuck", "b")
		if err != nil || got[0].Score != 1 || got[1].Score != 0 || !got[1].TimedOut || got[2].Score != 1 {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestHTTPReward(t *testing.T) {
	url := service(t, "/score", func(r *http.Request) any {
		switch request := body(r); request.Get("solution_str").Str {
		case "number":
			return request.Get("ground_truth").Float()
		case "dict":
			return map[string]any{"score": request.Get("extra_info.n").Float(), "acc": true, "length": 4, "note": "x"}
		case "text":
			return "1"
		}
		return nil
	})
	s := newScorer(t, func(o *Options) { o.HTTPURL = url + "/score" })
	task := Task{"any", []byte(`0.5`), []byte(`{"n": 2}`)}
	if r := verdict(t, s, task, "number"); r.Score != 0.5 || r.Acc != 0.5 || !r.AccIsScore {
		t.Errorf("got %+v", r)
	}
	r := verdict(t, s, task, "dict")
	if r.Score != 2 || r.Acc != 1 || !maps.Equal(r.Parts, map[string]float64{"length": 4}) {
		t.Errorf("got %+v", r)
	}
	for response, cause := range map[string]string{"text": "return a finite number", "down": "503"} {
		_, err := s.Score(t.Context(), task, response)
		mentions(t, err, "http reward is broken", cause)
	}
}

const pythonReward = `import os, signal, sys, threading
print("loading")
calls = 0

def compute_score(data_source, solution_str, ground_truth, extra_info=None, bonus=0):
    global calls
    calls += 1
    print('{"value": 99}')
    os.write(1, b"noise\n")
    sys.stdin.read()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # only the main thread may
    return eval(solution_str)

async def later(solution_str, **_):
    import asyncio
    await asyncio.sleep(0)
    return len(solution_str)
`

type lockedLog struct {
	sync.Mutex
	text strings.Builder
}

func (l *lockedLog) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(p)
}

func TestPythonReward(t *testing.T) {
	t.Parallel()
	var log lockedLog
	path := file(t, "my reward.py", pythonReward)
	with := func(name string, changes ...func(*Options)) *Scorer {
		return newScorer(t, append(changes, func(o *Options) {
			o.Custom.Path, o.Custom.Name, o.Custom.Kwargs = path, name, map[string]any{"bonus": 0.5}
			o.Workers, o.Retries, o.Log = 1, 1, &log
		})...)
	}
	s := with("compute_score")
	task := Task{DataSource: "A", GroundTruth: []byte(`{"n": [12345678901234567890]}`)}
	expect(t, s, task, map[string]float64{
		"bonus": 0.5, "True": 1, `data_source == "A" and extra_info == {}`: 1, `ground_truth["n"][0] % 100`: 90,
		`{"score": -1, "x": float("nan")}`: -1, "len('é😀')": 2,
	})
	expect(t, s, task, map[string]float64{"calls": 7})
	r := verdict(t, s, task, `{"score": 2, "acc": False, "pred": "7", "n": 3}`)
	if r.Acc != 0 || r.Answer != "7" || r.Parts["n"] != 3 {
		t.Errorf("got %+v", r)
	}
	hasty := with("compute_score", func(o *Options) { o.Timeout = 0.5 })
	if r := verdict(t, hasty, task, "9**9**9**9"); !r.TimedOut || r.Score != 0 {
		t.Errorf("got %+v", r)
	}
	for response, cause := range map[string]string{
		"1/0": "my reward.py line 12: ZeroDivisionError", "None": "gave null", "float('nan')": "nan",
		`{"acc": 1}`: "score", "os._exit(3)": "exit status 3", "sys.exit(0)": "SystemExit",
	} {
		_, err := s.Score(t.Context(), task, response)
		mentions(t, err, "custom reward is broken", cause)
	}
	expect(t, s, task, map[string]float64{"1": 1})
	expect(t, with("later"), task, map[string]float64{"four": 4})
	mentions(t, with("score").Check(t.Context(), task), "no function score", "compute_score",
		"custom_reward_function.path")

	s.Close()
	log.Lock()
	defer log.Unlock()
	if text := log.text.String(); !strings.Contains(text, "loading") || !strings.Contains(text, "noise") {
		t.Errorf("the log has %.200q", text)
	}
}
