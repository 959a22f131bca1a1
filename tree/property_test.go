package tree

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"treepo/internal/text/boxed"
	"treepo/sampling"
)

func anyOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func randomOptions(r *rand.Rand) Options {
	o := Options{
		MaxWidth: 1 + r.IntN(16), FixedStepWidth: anyOf(r, 1, 2, 2, 3, math.MaxInt),
		MaxTokenPerStep: 1 + r.IntN(5), MaxDepth: 1 + r.IntN(6), MaxTokens: anyOf(r, unset, 1+r.IntN(30)),
		RandomFirstDivMin: unset, RandomFirstDivMax: anyOf(r, unset, unset, 1+r.IntN(20)),
		DivergenceBudgetControl: anyOf(r, fixedStep, fixedStep, "by_random_div_1to3"),
		DivergencePolicy: anyOf(r, evenSplit, lowPathSum, highPathSum, lowPathMean, highPathMean,
			lowNodeMean, highNodeMean),
		LogprobDivTemperature: anyOf(r, 1, 0.3, math.SmallestNonzeroFloat64, math.MaxFloat64),
		FallbackTrajPolicy: anyOf(r, finishedFirst, finishedFirstStrict, longerFirst, randomAll, endedWell,
			"boxed_ge_window_2"),
		FallbackPolicy: anyOf(r, forkAtRandom, forkAtLowestToken, forkAtUnlikelyNode, forkAtLikelyNode,
			forkAtPrompt, fillFromPrompt),
		MaxFallbackWindow:  anyOf(r, unset, 1, 2),
		AnswerDetector:     anyOf(r, detectBoxed, detectTags, detectNone),
		BoxedEOSPolicy:     anyOf(r, answerEnds, answerAwaitsEOS),
		RepetitionESPolicy: anyOf(r, repetitionLast, repetitionFirst, repetitionOff),
		AnswerStartTag:     anyOf(r, "so ", "so it is ", `so \boxed{ `, loop+" a b "),
	}
	budget := o.gridTokens()
	if o.MaxTokens != unset {
		budget = o.Budget()
	}
	o.ForceAnswerRemainingToken = anyOf(r, 0, unset)
	if tag := strings.Count(o.AnswerStartTag, " "); budget > tag+1 && r.IntN(3) > 0 {
		o.ForceAnswerRemainingToken = tag + 1 + r.IntN(budget-tag-1)
	}
	return o
}

// babble is a model that, like a real one, depends only on the branch's key and the position.
func babble(b Branch, position int) token {
	r := rand.New(rand.NewPCG(uint64(b.Key), uint64(position)))
	next := token{text: "a ", logprob: -3 * r.Float32()}
	switch r.IntN(20) {
	case 0:
		next.end = anyOf(r, EOS, Stop)
	case 1, 2, 3:
		next.text = anyOf(r, `\boxed{1}`, `\boxed{`, "}", "<answer>2</answer>", "<answer>", "</answer>", loop)
	}
	return next
}

func TestRandomTrees(t *testing.T) {
	seen := map[string]int{}
	for seed := range int64(3000) {
		r := rand.New(rand.NewPCG(uint64(seed), 0))
		o := randomOptions(r)
		g := newDriver(t, o, seed, babble)
		tree := g.run(nil)
		problem := checkRounds(g, tree, seen)
		if len(tree.Trajectories) != o.MaxWidth {
			problem = fmt.Sprintf("%d trajectories", len(tree.Trajectories))
		}
		for i, trajectory := range tree.Trajectories {
			if i > 0 && slices.Compare(tree.Trajectories[i-1].NodeIDs, trajectory.NodeIDs) >= 0 {
				problem = "the trajectories are not distinct and depth-first"
			}
			if p := checkTrajectory(g, tree, trajectory, seen); p != "" {
				problem = fmt.Sprintf("path %v: %s", trajectory.NodeIDs, p)
			}
		}
		other := newDriver(t, o, seed, babble)
		if !reflect.DeepEqual(other.run(r), tree) || !reflect.DeepEqual(other.rounds, g.rounds) {
			problem = "the order of arrival changed the tree"
		}
		if problem != "" {
			t.Fatalf("seed %d: %s\n%+v\n%s", seed, problem, g.state.Options, drawn(t, tree, DrawOptions{}))
		}
	}
	for _, event := range []string{
		"answer", "eos", "stop", "length", "max_depth", "repetition", "forced", "spared", "fallback",
	} {
		if seen[event] < 100 {
			t.Errorf("%q came up only %d times", event, seen[event])
		}
	}
}

// checkRounds replays the rounds against the finished tree.
func checkRounds(g *driver, tree Tree, seen map[string]int) string {
	isLeaf, keys := map[int]bool{}, map[sampling.Key]bool{}
	for _, trajectory := range tree.Trajectories {
		isLeaf[trajectory.NodeIDs[len(trajectory.NodeIDs)-1]] = true
	}
	o, finished, next := g.state.Options, 0, 0
	var live []int
	for i, round := range g.rounds {
		if finished+len(round) > o.MaxWidth {
			return fmt.Sprintf("round %d goes over the width", i)
		}
		var parents, stillLive []int
		for _, b := range round {
			switch {
			case b.ID != next || keys[b.Key]:
				return fmt.Sprintf("branch %d is out of order, or has another's key", b.ID)
			case b.Start != (g.node(b.ID).depth-1)*o.MaxTokenPerStep ||
				b.End != min(g.node(b.ID).depth*o.MaxTokenPerStep, o.Budget()) || b.Start >= b.End:
				return fmt.Sprintf("branch %d is off the grid", b.ID)
			case isLeaf[b.Parent]:
				return fmt.Sprintf("branch %d continues a finished path", b.ID)
			case g.forced[b.ID] && b.Start >= g.ForceAt() && len(g.state.nodes[b.Parent].children) != 1:
				return fmt.Sprintf("the forced path of branch %d forks", b.ID)
			case isLeaf[b.ID]:
				finished++
			default:
				stillLive = append(stillLive, b.ID)
			}
			next, keys[b.Key], parents = next+1, true, append(parents, b.Parent)
		}
		if len(live) > 0 && !slices.Equal(slices.Compact(parents), live) {
			return fmt.Sprintf("round %d does not continue the live paths in order", i)
		}
		if i > 0 && len(live) == 0 {
			seen["fallback"]++
		}
		live = stillLive
	}
	return ""
}

func checkTrajectory(g *driver, tree Tree, t Trajectory, seen map[string]int) string {
	var ids []int32
	var text, textAtForce string
	for i, id := range t.NodeIDs {
		n := tree.Nodes[id]
		if n.Depth != i+1 || (n.Parent == nil) != (i == 0) || i > 0 && *n.Parent != t.NodeIDs[i-1] {
			return "its nodes are no path"
		}
		for position := len(ids); position < min(len(ids)+len(n.TokenIDs), g.ForceAt()); position++ {
			textAtForce += babble(g.state.nodes[id].Branch, position).text
		}
		ids, text = append(ids, n.TokenIDs...), text+n.Text
	}
	o := g.state.Options
	reached := g.ForceAt() >= 0 && len(ids) > g.ForceAt()
	forced := reached && slowAnswer(o, textAtForce) == ""
	mask := slices.Repeat([]int32{1}, len(ids))
	if forced {
		if len(ids) < g.ForceAt()+len(g.tag) {
			return "it ends inside the tag"
		}
		clear(mask[g.ForceAt():][:len(g.tag)])
		seen["forced"]++
	} else if reached {
		seen["spared"]++
	}
	seen[string(t.FinishReason)]++
	switch answer := slowAnswer(o, text); {
	case !slices.Equal(ids, t.TokenIDs) || text != t.Text || len(t.Logprobs) != len(ids):
		return "it is not its nodes joined"
	case len(ids) > o.Budget() || len(t.NodeIDs) > o.MaxDepth:
		return "it is over the budget"
	case t.ForcedAnswer != forced || !slices.Equal(t.ResponseMask, mask):
		return fmt.Sprintf("forced is %v, with the mask %v", t.ForcedAnswer, t.ResponseMask)
	case (t.Answer == nil) != (answer == "") || t.Answer != nil && *t.Answer != answer:
		return fmt.Sprintf("its answer should be %q", answer)
	case t.FinishReason == Length && len(ids) != o.MaxTokens,
		t.FinishReason == MaxDepth && (len(t.NodeIDs) != o.MaxDepth || len(ids) == o.MaxTokens),
		t.FinishReason == Answer && answer == "",
		t.FinishReason == Repetition && o.RepetitionESPolicy == repetitionOff:
		return "its finish reason does not hold"
	}
	return ""
}

func slowAnswer(o Options, text string) (answer string) {
	switch o.AnswerDetector {
	case detectBoxed:
		answer = slowBoxed(text)
	case detectTags:
		for i := range text {
			before := strings.Split(text[:i], "<answer>")
			if strings.HasPrefix(text[i:], "</answer>") && len(before) > 1 {
				answer = before[len(before)-1]
			}
		}
	}
	return strings.TrimSpace(answer)
}

// slowBoxed tries each opening from the left, in quadratic time.
func slowBoxed(text string) (content string) {
	for {
		_, rest, found := strings.Cut(text, `\boxed{`)
		if !found {
			return content
		}
		text = rest
		for i := range rest {
			if rest[i] == '}' && strings.Count(rest[:i], "{") == strings.Count(rest[:i], "}") {
				content, text = rest[:i], rest[i+1:]
				break
			}
		}
	}
}

func TestBoxesOfAnyDepth(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		text := ""
		for range r.IntN(16) {
			text += anyOf(r, `\boxed{`, `\boxed{`, `\boxed`, "{", "}", "}", `\}`, "é")
		}
		if got, _ := boxed.Last(text); got != slowBoxed(text) {
			t.Fatalf("got %q in %q, want %q", got, text, slowBoxed(text))
		}
	}
}

// A model whose weights have diverged must not take the process down.
func TestLogprobsThatAreNoNumbers(t *testing.T) {
	for seed := range int64(500) {
		r := rand.New(rand.NewPCG(uint64(seed), 1))
		o, bad := randomOptions(r), float32(anyOf(r, math.NaN(), math.Inf(-1)))
		tree := newDriver(t, o, seed, func(b Branch, position int) token {
			next := babble(b, position)
			if next.logprob < -2 {
				next.logprob = bad
			}
			return next
		}).run(nil)
		if len(tree.Trajectories) != o.MaxWidth {
			t.Fatalf("seed %d: %d trajectories of %d", seed, len(tree.Trajectories), o.MaxWidth)
		}
	}
}
