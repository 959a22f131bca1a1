package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"treepo/internal/text/toolcall"
	"treepo/sampling"
	"treepo/tree"
)

// A dice model writes turns of one token: a call that adds 1, one that adds 2, or the end. Other ids are bytes.
type dice struct{}

const addOne, addTwo, stop = 1001, 1002, 1003

func (dice) Sample(_ context.Context, prompt []int32, shape tree.Options, seed int64) (tree.Tree, error) {
	paths, key := make([]tree.Segment, shape.MaxWidth), sampling.RootKey(seed, prompt)
	for i := range paths {
		paths[i] = tree.Segment{
			TokenIDs: []int32{addOne + int32(2.4*key.Uniform(i))}, Mask: []int32{1}, Logprobs: []float32{-1},
			Entropy: []float32{1}, TextEnds: []int32{0}, End: tree.EOS,
		}
		if shape.IsTreePO() { // plain samples share nothing
			paths[i].Logprobs[0] -= float32(i)
		}
	}
	return tree.Join(paths), nil
}

func (d dice) ReadCalls(_, turn []int32, _ tree.FinishReason) []toolcall.Call {
	parser := toolcall.Parser{Format: toolcall.Hermes, Tools: []toolcall.Tool{{Name: "add"}}}
	return parser.Parse(strings.Join(d.Spell(turn), "")).Calls
}

func (dice) Continuation(_ int32, _, results []json.RawMessage) (ids []int32, _ error) {
	for _, b := range []byte(gjson.GetBytes(results[0], "content").Str + ";") {
		ids = append(ids, int32(b))
	}
	return ids, nil
}

func (dice) Spell(ids []int32) (pieces []string) {
	for _, id := range ids {
		piece := map[bool]string{true: string(id), false: "."}[id < addOne]
		if id == addOne || id == addTwo {
			piece = fmt.Sprintf(`<tool_call>{"name": "add", "arguments": {"n": %d}}</tool_call>`, id-addOne+1)
		}
		pieces = append(pieces, piece)
	}
	return pieces
}

// A counter is an environment with state: each call gives the total so far.
type counter struct {
	forks       bool
	act         func(ctx context.Context, total int) (Result, error) // in place of giving the total; or nil
	calls, open atomic.Int64
}

func (*counter) Tools() []json.RawMessage {
	return []json.RawMessage{[]byte(`{"function": {"name": "add"}}`)}
}

func (c *counter) Start(context.Context, Task) (Session, error) {
	c.open.Add(1)
	return &count{counter: c, started: true}, nil
}

type count struct {
	*counter
	total   int
	started bool
}

func (c *count) Call(ctx context.Context, _ string, arguments json.RawMessage) (Result, error) {
	c.calls.Add(1)
	c.total += int(gjson.GetBytes(arguments, "n").Int())
	if c.act != nil {
		return c.act(ctx, c.total)
	}
	return Result{Text: fmt.Sprint(c.total), Reward: float64(c.total)}, nil
}

func (c *count) Fork() Session {
	if !c.forks {
		return nil
	}
	return &count{counter: c.counter, total: c.total}
}

func (c *count) Close() {
	if c.started {
		c.open.Add(-1)
	}
}

func grow(t *testing.T, e Environment, growth string, seed int64, change func(*Loop)) (Episodes, error) {
	t.Helper()
	tools, _ := ToolsOf([]Environment{e})
	l := &Loop{
		Model: dice{}, Tools: tools, MaxParallelCalls: 1, MaxResultLength: 8, Share: growth != "",
	}
	if change != nil {
		change(l)
	}
	shape := tree.Plain(12, 20)
	shape.Growth = map[bool]string{true: growth, false: tree.Independent}[l.Share]
	shape, err := shape.Resolve(math.MaxInt, 0)
	if err != nil {
		t.Fatal(err)
	}
	episodes, err := l.Grow(t.Context(), []int32{0}, Task{Seed: seed}, shape)
	for i := range episodes.Outcomes {
		episodes.Outcomes[i].SamplingSeconds, episodes.Outcomes[i].ToolSeconds = 0, 0
	}
	return episodes, err
}

// checkEpisode plays a trajectory's calls alone.
func checkEpisode(t *testing.T, got tree.Trajectory, o Outcome) {
	t.Helper()
	var ids, mask []int32
	var rewards []float64
	total, turns := 0, 0
	for len(ids) < len(got.TokenIDs) {
		id := got.TokenIDs[len(ids)]
		ids, mask, turns = append(ids, id), append(mask, 1), turns+2
		if id == stop || len(ids) == 20 {
			break
		}
		total += int(id - addOne + 1)
		rewards = append(rewards, float64(total))
		result, _ := dice{}.Continuation(0, nil, []json.RawMessage{resultMessage(fmt.Sprint(total))})
		if len(ids)+len(result) >= 20 {
			break
		}
		ids, mask = append(ids, result...), append(mask, make([]int32, len(result))...)
	}
	if !slices.Equal(got.TokenIDs, ids) || !slices.Equal(got.ResponseMask, mask) || o.NumTurns != turns ||
		!slices.Equal(o.ToolRewards, rewards) || got.Text != strings.Join(dice{}.Spell(ids), "") {
		t.Fatalf("got %+v and %+v, want %v, %v, %v and %d turns", got, o, ids, mask, rewards, turns)
	}
}

func TestEveryPathOfEveryRuleIsAnEpisodeOfItsOwn(t *testing.T) {
	calls := map[string]int{}
	for _, growth := range []string{"", tree.Independent, tree.Split, tree.Entropy, tree.TreeGRPO, tree.ARPO} {
		for seed := range int64(20) {
			copied, replayed := &counter{forks: true}, &counter{}
			got, err := grow(t, copied, growth, seed, nil)
			again, errAgain := grow(t, replayed, growth, seed, nil)
			if err := errors.Join(err, errAgain); err != nil || len(got.Trajectories) != 12 {
				t.Fatalf("%q: %d trajectories, %v", growth, len(got.Trajectories), err)
			}
			for i, trajectory := range got.Trajectories {
				checkEpisode(t, trajectory, got.Outcomes[i])
			}
			if int(copied.calls.Load()) != got.Calls || int(replayed.calls.Load()) != again.Calls+again.Replayed ||
				copied.open.Load() != 0 || replayed.open.Load() != 0 {
				t.Fatalf("%q: the counts %+v and %+v are wrong, or a session is open", growth, got.Counts, again.Counts)
			}
			again.Replayed = 0
			if !reflect.DeepEqual(got, again) {
				t.Fatalf("%q: replays give another tree than copies", growth)
			}
			calls[growth] += got.Calls
		}
		if growth != "" && calls[growth] > calls[""]*3/4 {
			t.Errorf("%s makes %d calls, and chains %d", growth, calls[growth], calls[""])
		}
	}
}

func TestAnEnvironmentThatDoesNotRepeatIsNotForked(t *testing.T) {
	var clock atomic.Int64
	e := &counter{
		act: func(context.Context, int) (Result, error) { return Result{Text: fmt.Sprint(clock.Add(1))}, nil },
	}
	if _, err := grow(t, e, tree.Split, 0, nil); !errors.Is(err, ErrReplay) || e.open.Load() != 0 {
		t.Errorf("got %v, with %d sessions open", err, e.open.Load())
	}
	if _, err := grow(t, e, "", 0, nil); err != nil {
		t.Error(err)
	}
}

func TestAToolThatFailsCostsOnlyItsOwnEpisode(t *testing.T) {
	sound, _ := grow(t, &counter{}, "", 1, nil)
	for name, fail := range map[string]func() error{
		"dies":   func() error { return errors.New("gone") },
		"panics": func() error { panic("bug") },
	} {
		e := &counter{act: func(_ context.Context, total int) (Result, error) {
			if total == 3 {
				return Result{}, fail()
			}
			return Result{Text: fmt.Sprint(total), Reward: float64(total)}, nil
		}}
		got, err := grow(t, Limited(e, time.Hour), "", 1, nil)
		for i, o := range got.Outcomes {
			want := slices.Contains(sound.Outcomes[i].ToolRewards, 3)
			if (o.Lost != nil) != want || !want && got.Trajectories[i].Text != sound.Trajectories[i].Text {
				t.Errorf("%s: episode %d is %+v", name, i, o)
			}
		}
		if err != nil || got.Failed == 0 || got.Failed == 12 || e.open.Load() != 0 {
			t.Errorf("%s: %+v, %v", name, got.Counts, err)
		}
	}
}

// An unreachable environment does not start.
type unreachable struct{ counter }

func (*unreachable) Start(context.Context, Task) (Session, error) { return nil, errors.New("no route") }

func TestEpisodesOfAnUnavailableEnvironmentAreLeftOutOfTheTree(t *testing.T) {
	down := &counter{act: func(_ context.Context, total int) (Result, error) {
		if total == 3 {
			return Result{}, ErrUnavailable
		}
		return Result{Text: fmt.Sprint(total), Reward: float64(total)}, nil
	}}
	for _, growth := range []string{"", tree.Independent, tree.Split, tree.Entropy, tree.TreeGRPO, tree.ARPO} {
		for _, e := range []Environment{down, &unreachable{}} {
			got, err := grow(t, e, growth, 1, nil)
			if err != nil || len(got.Excluded) == 0 || len(got.Excluded)+len(got.Trajectories) != 12 {
				t.Fatalf("%q: %d excluded and %d kept, %v", growth, len(got.Excluded), len(got.Trajectories), err)
			}
			used := map[int]bool{}
			for i, trajectory := range got.Trajectories {
				checkEpisode(t, trajectory, got.Outcomes[i])
				for _, id := range trajectory.NodeIDs {
					used[id] = true
				}
			}
			if len(used) != len(got.Nodes) {
				t.Errorf("%q: the trajectories use %d of %d nodes", growth, len(used), len(got.Nodes))
			}
		}
	}
}

func TestRulesThatCannotGrowEpisodesAreRefusedByName(t *testing.T) {
	for _, growth := range []string{tree.Adaptive, tree.TreePO} {
		if _, err := grow(t, &counter{}, growth, 0, nil); !strings.Contains(fmt.Sprint(err), growth+" does not work") {
			t.Errorf("%s: got %v", growth, err)
		}
	}
}

func TestAToolThatHangsIsLeftBehind(t *testing.T) {
	e := &counter{act: func(context.Context, int) (Result, error) {
		<-t.Context().Done() // and not its own
		return Result{}, nil
	}}
	got, err := grow(t, Limited(e, time.Millisecond), "", 1, nil)
	if err != nil || got.TimedOut == 0 || got.TimedOut != got.Calls {
		t.Errorf("got %+v, %v", got.Counts, err)
	}
}

func TestLimitsEndAnEpisode(t *testing.T) {
	done := func(context.Context, int) (Result, error) { return Result{Done: true, Reward: 5}, nil }
	for _, c := range []struct {
		e      *counter
		change func(*Loop)
		want   int
	}{
		{&counter{}, func(l *Loop) { l.MaxAssistantTurns = 2 }, 4},
		{&counter{}, func(l *Loop) { l.MaxUserTurns = 2 }, 6},
		{&counter{act: done}, nil, 2},
	} {
		got, _ := grow(t, c.e, "", 1, c.change)
		if most := slices.MaxFunc(got.Outcomes, func(a, b Outcome) int {
			return a.NumTurns - b.NumTurns
		}); most.NumTurns != c.want {
			t.Errorf("got %+v, want %d turns", most, c.want)
		}
	}
}

func TestResultsAreCutByCharacters(t *testing.T) {
	for side, want := range map[string]string{
		"left": "(truncated)...édef", "right": "abcé...(truncated)", "middle": "ab...(truncated)...ef",
	} {
		if got, cut := truncate("abcédef", 4, side); got != want || !cut {
			t.Errorf("%s: got %q", side, got)
		}
	}
	if got, cut := truncate("éééé", 4, "left"); cut {
		t.Errorf("got %q", got)
	}
}
