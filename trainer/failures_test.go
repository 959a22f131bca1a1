package trainer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"treepo/internal/data/dataset"
	"treepo/internal/testing/testmodel"
	"treepo/trainer/advantage"
	"treepo/trainer/agent"
	"treepo/trainer/objective"
	"treepo/trainer/reward"
	"treepo/tree"
)

// failingAgent has functions whose first reply is a, b or c.
const failingAgent = agentFile + `
import socket

def reply(base_url, row):
    messages = [{"role": "user", "content": row["prompt"]}]
    return ask(base_url, messages, structured_outputs={"choice": ["a", "b", "c"]})["content"]

def after_a_call(base_url, row):
    raise ValueError("after " + reply(base_url, row))

def strict(base_url, row):
    return {"a": -0.5, "b": -1}[reply(base_url, row)]

def offline(base_url, row):
    letter = reply(base_url, row)
    if letter == "c":
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open("http://%s:%d" % closed.getsockname())
    return {"a": -0.5, "b": -1}[letter]

def post(base_url, reward):
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    body = json.dumps({"reward": reward}).encode()
    request = urllib.request.Request(base_url.removesuffix("/v1") + "/reward", body, headers)
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

def posts(base_url, row):
    return post(base_url, "abc".index(reply(base_url, row)) + 5)

def disagrees(base_url, row):
    return posts(base_url, row)["reward"] + 1
`

func withAgent(t *testing.T, function string) recipe {
	t.Helper()
	return tiny(t).with("A.rollout.agent.function.path="+write(t, filepath.Join(t.TempDir(), "agent.py"), failingAgent),
		"A.rollout.agent.function.name="+function, "data.max_response_length=100", "A.rollout.agent.num_workers=2",
		"A.rollout.temperature=2", "trainer.total_training_steps=1", "trainer.rollout_data_dir="+t.TempDir())
}

// dumped returns the responses of the first step.
func (s recipe) dumped(t *testing.T) []dataset.Generation {
	t.Helper()
	c, err := s.load()
	must(t, err)
	return readRows[dataset.Generation](t, filepath.Join(c.Trainer.RolloutDataDir, "1.jsonl"))
}

// wantLostLast checks that some responses failed for a cause, and that they have the lowest score, which is -1.
func wantLostLast(t *testing.T, rows []dataset.Generation, cause string) {
	t.Helper()
	lost := 0
	for _, row := range rows {
		if strings.Contains(row.Why, cause) {
			lost++
			if row.Score != -1 || row.Acc != -1 {
				t.Errorf("a lost episode is %+v", row)
			}
		}
	}
	if lost == 0 || lost == len(rows) {
		t.Errorf("%d of %d episodes were lost", lost, len(rows))
	}
}

func TestAFunctionThatAlwaysRaisesStopsTrainingAndValidation(t *testing.T) {
	s := withAgent(t, "after_a_call")
	contains(t, fmt.Sprint(s.try(t.Context(), io.Discard)), "step 1: 16 of 16 episodes failed", "ValueError: after")
	s = s.anew(t).with("trainer.val_only=true", "data.val_files="+questions(t, "openai/gsm8k", 3))
	contains(t, fmt.Sprint(s.try(t.Context(), io.Discard)), "validation: 3 of 3 episodes failed", "ValueError: after")
}

func TestAFunctionThatRaisesIsNotPaidForIt(t *testing.T) {
	s := withAgent(t, "strict").with("data.val_files="+questions(t, "openai/gsm8k", 2),
		"A.rollout.val_kwargs={n:8,do_sample:true,temperature:2}")
	contains(t, s.run(t), "validation: ", "were lost", "KeyError")
	wantLostLast(t, s.dumped(t), "KeyError")
	s.wantColumn(t, "critic/score/max", -0.5)
	if best := s.column(t, "val-core/openai/gsm8k/reward/best@8/mean"); len(best) == 0 || best[0] > -0.5 {
		t.Errorf("the best reward of validation is %v", best)
	}
}

func TestAnEpisodeThatIsRefusedAConnectionIsLeftOut(t *testing.T) {
	s := withAgent(t, "offline").with("A.rollout.n=8")
	contains(t, s.run(t), "are left out", "refused")
	rows, excluded := s.dumped(t), s.column(t, "tools/excluded_episodes")[0]
	if excluded == 0 || len(rows)+int(excluded) != 32 ||
		slices.ContainsFunc(rows, func(r dataset.Generation) bool { return r.Why != "" }) {
		t.Errorf("%v episodes are excluded, and the step trained on %+v", excluded, rows)
	}
}

func TestRanksAgreeOnFailedEpisodes(t *testing.T) {
	for _, function := range []string{"strict", "offline"} {
		alone := withAgent(t, function).with("A.rollout.agent.num_workers=1", "A.rollout.n=3")
		shared := alone.anew(t)
		contains(t, alone.run(t), "of 12 episodes")
		shared.runOn(t, 2)
		wantSameRun(t, shared, alone, 1)
	}
}

func TestARewardThatTheFunctionPostsIsUsed(t *testing.T) {
	s := withAgent(t, "posts")
	s.run(t)
	s.wantColumn(t, "critic/score/min", 5)
	s.wantColumn(t, "critic/score/max", 7)
	contains(t, fmt.Sprint(withAgent(t, "disagrees").try(t.Context(), io.Discard)),
		"posted the reward", "give only one")
}

// A fragile environment has the tool echo, which cannot fork.
type fragile func(n int) (agent.Result, error)

func (fragile) Tools() []json.RawMessage {
	return []json.RawMessage{[]byte(`{"function": {"name": "echo"}}`)}
}

func (f fragile) Start(context.Context, agent.Task) (agent.Session, error) { return f, nil }

func (fragile) Fork() agent.Session { return nil }

func (fragile) Close() {}

func (f fragile) Call(_ context.Context, _ string, arguments json.RawMessage) (agent.Result, error) {
	var in struct{ N int }
	if err := json.Unmarshal(arguments, &in); err != nil {
		return agent.Result{}, err
	}
	return f(in.N)
}

// tryTools runs with an environment, and with a reward of -1 or -0.5 for every response. It returns the log.
func (s recipe) tryTools(t *testing.T, e agent.Environment) (string, error) {
	t.Helper()
	c, err := s.with(`rewards.mix=["* = own"]`).load()
	must(t, err)
	c.Rewards.Own = map[string]reward.Reward{"own": reward.Func(
		func(_ context.Context, _ reward.Task, response string) (reward.Result, error) {
			score := -1 + float64(len(response)%2)/2
			return reward.Result{Score: score, Acc: score}, nil
		})}
	var log strings.Builder
	trainer, err := Open(t.Context(), c, Options{Environments: []agent.Environment{e}, Log: &log})
	must(t, err)
	err = errors.Join(trainer.Run(t.Context()), trainer.Close())
	return log.String(), err
}

func TestAToolThatDiesRanksLastAndOneThatIsDownIsLeftOut(t *testing.T) {
	e := fragile(func(n int) (agent.Result, error) {
		return agent.Result{Text: "ok"}, []error{errors.New("killed"), agent.ErrUnavailable, nil, nil, nil}[n%5]
	})
	for name, keys := range map[string]recipe{
		"chains": {"algorithm.adv_estimator=rloo"},
		"prime":  {"algorithm.adv_estimator=prime", "data.oversample_factor=1"},
		"split":  {"A.rollout.infer_mode=tree", "algorithm.adv_estimator=gae"},
		"arpo":   {"A.rollout.tree_growth=arpo", "algorithm.adv_estimator=node"},
	} {
		t.Run(name, func(t *testing.T) {
			s := calling(t).with("trainer.rollout_data_dir="+t.TempDir(), "A.rollout.n=12",
				"trainer.total_training_steps=1").with(keys...)
			_, err := s.tryTools(t, e)
			must(t, err)
			rows, excluded := s.dumped(t), s.column(t, "tools/excluded_episodes")[0]
			wantLostLast(t, rows, "killed")
			if excluded == 0 || len(rows)+int(excluded) != 4*12 {
				t.Errorf("%v episodes are excluded, and %d are trained on", excluded, len(rows))
			}
		})
	}
}

func TestToolsThatNeverAnswerStopTheRun(t *testing.T) {
	for _, cause := range []error{errors.New("killed"), agent.ErrUnavailable} {
		_, err := calling(t).with("A.rollout.n=12").
			tryTools(t, fragile(func(int) (agent.Result, error) { return agent.Result{}, cause }))
		contains(t, fmt.Sprint(err), "step 1: ", "failed in a tool", cause.Error())
	}
}

func TestARewardThatRunsOutOfTimeRanksLast(t *testing.T) {
	function := write(t, filepath.Join(t.TempDir(), "f.py"),
		"import time\ndef compute_score(**_):\n    time.sleep(99)\n")
	s := tiny(t).with("custom_reward_function.path="+function, "rewards.timeout=0.01", "trainer.val_only=true",
		"data.val_files="+questions(t, "own", 1))
	contains(t, fmt.Sprint(s.try(t.Context(), io.Discard)), "1 of 1 episodes got no reward", "raise rewards.timeout")

	for _, keys := range []recipe{{}, {"trainer.v1.trainer_mode=colocate_async", "A.rollout.tree_growth=entropy"}} {
		s = tiny(t).with("data.train_files="+questions(t, "own", 16), "trainer.rollout_data_dir="+t.TempDir(),
			"trainer.total_training_steps=1", "rewards.timeout=0.3").with(keys...)
		must(t, s.tryWith(t, func(ctx context.Context, _ reward.Task, response string) (reward.Result, error) {
			if len(response)%3 == 0 {
				<-ctx.Done()
			}
			return reward.Result{Score: -1, Acc: -1}, nil
		}))
		wantLostLast(t, s.dumped(t), "rewards.timeout")
	}
}

// randomGroup has responses of several lengths, a third of them lost, whose log-probs lie above the reference's.
func randomGroup(random *rand.Rand) *group {
	paths := make([]tree.Segment, 1+random.IntN(5))
	for i := range paths {
		n := 1 + random.IntN(6)
		paths[i] = tree.Segment{
			TokenIDs: slices.Repeat([]int32{int32(i)}, n), Mask: slices.Repeat([]int32{1}, n),
			Logprobs: slices.Repeat([]float32{-1}, n), Entropy: make([]float32, n), TextEnds: make([]int32, n),
		}
	}
	g := groupOf(tree.Join(paths))
	for i := range g.trajectories {
		r := &g.trajectories[i]
		g.nodes[i].ref = slices.Repeat([]float32{-2}, len(r.TokenIDs))
		r.result = reward.Result{Lost: true}
		if random.IntN(3) > 0 {
			r.result = reward.Result{Score: -float64(1 + random.IntN(2))}
		}
		r.score = r.result.Score
	}
	return g
}

func TestNoLostEpisodeOutranksAFinishedOneUnderAKLPenalty(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	kl, err := objective.ParseKL("kl")
	must(t, err)
	for range 100 {
		b := batch{randomGroup(random), randomGroup(random), randomGroup(random)}
		b.penalize(&objective.Penalty{KL: kl, Coef: 0.1})
		must(t, b.estimate(advantage.Options{Estimator: "reinforce_plus_plus", Gamma: 1}))
		for _, lost := range b.trajectories() {
			for _, other := range b.trajectories() {
				if lost.result.Lost && !other.result.Lost && lost.advantages[0] > other.advantages[0]+1e-9 {
					t.Fatalf("a lost episode has the advantage %v, and a finished one %v",
						lost.advantages[0], other.advantages[0])
				}
			}
		}
	}
}

func TestAdaptiveScoresEachResponseOnceInAsynchronousSteps(t *testing.T) {
	s := tiny(t).with("data.train_files="+questions(t, "own", 16), "A.rollout.tree_growth=adaptive",
		"trainer.v1.trainer_mode=colocate_async", "trainer.v1.colocate_async.num_warmup_batches=0",
		"trainer.v1.sampler.round_tokens=3", "trainer.total_training_steps=1", "trainer.rollout_data_dir="+t.TempDir())
	var calls atomic.Int64
	must(t, s.tryWith(t, func(ctx context.Context, task reward.Task, response string) (reward.Result, error) {
		calls.Add(1)
		return byLength(ctx, task, response)
	}))
	rows := s.dumped(t)
	if int(calls.Load()) != len(rows) || len(rows) <= 4*2 {
		t.Errorf("the reward ran %d times for %d responses", calls.Load(), len(rows))
	}
	for _, row := range rows {
		if row.Score != float64(len(row.Output)) {
			t.Errorf("%+v has another response's score", row)
		}
	}
}

func TestAdaptiveDistillsPromptsThatHaveNoReward(t *testing.T) {
	for _, mode := range []string{"sync", "colocate_async"} {
		s := tiny(t).with("data.train_files="+questions(t, "unscored", 16), "A.rollout.tree_growth=adaptive",
			"distillation={enabled:true,distillation_loss.use_task_rewards:false}", "trainer.v1.trainer_mode="+mode,
			"distillation.teacher_models.teacher_model.model_path="+guesser(t, testmodel.Spec{Seed: 9}))
		s.run(t)
		if norms := s.column(t, "actor/grad_norm"); len(norms) != 2 || !(slices.Min(norms) > 0) {
			t.Errorf("%s: the gradients' norms are %v", mode, norms)
		}
	}
}
