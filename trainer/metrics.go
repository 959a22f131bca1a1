package trainer

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"treepo/internal/data/dataset"
	"treepo/internal/data/runfolder"
)

// metrics are a step's figures, under verl's names where verl has them.
type metrics map[string]float64

func (m metrics) add(more map[string]float64) {
	for name, value := range more {
		m[name] += value
	}
}

// time starts a clock. Stopping it adds to the phase's seconds.
func (m metrics) time(phase string) (stop func()) {
	start := time.Now()
	return func() { m["timing_s/"+phase] += time.Since(start).Seconds() }
}

// A metricsRow is a line of metrics.jsonl.
type metricsRow struct {
	step int
	metrics
}

// MarshalJSON puts the step first, and null for what is not finite.
func (r metricsRow) MarshalJSON() ([]byte, error) {
	out := fmt.Appendf(nil, `{"step":%d`, r.step)
	for _, name := range slices.Sorted(maps.Keys(r.metrics)) {
		key, _ := json.Marshal(name)
		value, err := json.Marshal(r.metrics[name])
		if err != nil {
			value = []byte("null")
		}
		out = fmt.Appendf(out, ",%s:%s", key, value)
	}
	return append(out, '}'), nil
}

// A runningStats is the mean and the ends of some values. All are 0 while it has none.
type runningStats struct{ count, sum, squares, min, max float64 }

func (s *runningStats) add(value float64) {
	if s.count == 0 {
		s.min, s.max = value, value
	}
	s.count, s.sum, s.min, s.max = s.count+1, s.sum+value, min(s.min, value), max(s.max, value)
	s.squares += float64(value * value)
}

func (s *runningStats) mean() float64 { return s.sum / math.Max(s.count, 1) }

func (s *runningStats) variance() float64 {
	return max(0, s.squares-float64(s.sum*s.mean())) / max(s.count-1, 1)
}

// A summary holds spreads by name.
type summary map[string]*runningStats

func (s summary) of(name string) *runningStats {
	if s[name] == nil {
		s[name] = new(runningStats)
	}
	return s[name]
}

// describe adds the figures of a finished step's batch, and dumps its responses.
func (t *Trainer) describe(b batch, m metrics) error {
	shape, _ := t.config.TrainSampling()
	stats, means := summary{}, summary{}
	generated := 0
	for _, g := range b {
		inNodes, _ := g.tree.Tokens()
		generated += inNodes
		for i := range g.trajectories {
			r := &g.trajectories[i]
			r.summarize(stats)
			stats.of("prompt_length").add(float64(len(g.prompt.ids)))
			means.of("prompt_length/clip_ratio").add(oneIf(len(g.prompt.ids) == t.config.Data.MaxPromptLength))
			means.of("response_length/clip_ratio").add(oneIf(len(r.TokenIDs) == shape.Budget()))
			means.of("critic/acc/mean").add(r.result.Acc)
			for name, value := range r.result.Parts {
				means.of("reward/parts/" + name).add(value)
			}
			means.of("tree/depth/mean").add(float64(len(r.NodeIDs)))
			means.of("tree/forced_ratio").add(oneIf(r.ForcedAnswer))
			if buffer := t.config.RewardModel.OverlongBuffer; buffer.Enable && buffer.Log {
				means.of("critic/overlong_reward/mean").add(-t.config.Overlong().Penalty(len(r.TokenIDs)))
			}
		}
	}
	for name, s := range stats {
		m[name+"/mean"], m[name+"/max"], m[name+"/min"] = s.mean(), s.max, s.min
	}
	for name, s := range means {
		m[name] = s.mean()
	}
	responseTokens, seconds := stats["response_length"].sum, m["timing_s/step"]
	m["tree/generated_tokens"], m["tree/saved_ratio"] = float64(generated), 1-float64(generated)/responseTokens
	m["training/global_step"], m["training/epoch"] = float64(t.state.Step), float64(t.state.Epoch)
	m["perf/total_num_tokens"] = responseTokens + stats["prompt_length"].sum
	m["perf/time_per_step"], m["perf/throughput"] = seconds, m["perf/total_num_tokens"]/seconds

	if t.state.Step == 1 && shape.Budget() > shape.MaxTokenPerStep && m["tree/depth/mean"] == 1 {
		t.console.notef("warning: no response got past its first segment, so the trees did not branch; lower actor_rollout_ref.rollout.tree_max_token_per_step")
	}
	if count := m["reward/timeouts"]; count > 0 {
		t.console.notef("step %d: %.0f responses count as wrong because their reward reached its limit", t.state.Step, count)
	}
	return t.dump(t.config.Trainer.RolloutDataDir, b)
}

func (r *trajectory) summarize(s summary) {
	s.of("critic/score").add(r.score)
	s.of("critic/rewards").add(r.reward())
	s.of("response_length").add(float64(len(r.TokenIDs)))
	advantages, returns := s.of("critic/advantages"), s.of("critic/returns")
	for i, mask := range r.ResponseMask {
		if mask != 0 {
			advantages.add(r.advantages[i])
			returns.add(r.returns[i])
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// record writes the metrics of the step that t.state has just reached.
func (t *Trainer) record(m metrics) error {
	if t.console.step(t.state.Step, m); t.wandb != nil {
		t.wandb.log(metricsRow{t.state.Step, maps.Clone(m)})
	}
	if err := runfolder.Append(t.folder, runfolder.Metrics, metricsRow{t.state.Step, m}); err != nil || t.events == nil {
		return err
	}
	return t.events.Scalars(t.state.Step, m)
}

func (t *Trainer) generations(b batch) []dataset.Generation {
	var all []dataset.Generation
	for _, g := range b {
		input := t.engine.Decode(g.prompt.ids, true)
		for _, r := range g.trajectories {
			row := dataset.NewGeneration(dataset.Truth(g.prompt.task), input, r.Text, r.TokenIDs)
			row.Step, row.Score, row.Acc, row.Parts, row.Why = t.state.Step, r.score, r.result.Acc, r.result.Parts, r.result.Why
			all = append(all, row)
		}
	}
	return all
}

func (t *Trainer) dump(dir string, b batch) error {
	if dir == "" {
		return nil
	}
	return runfolder.Dump(dir, t.state.Step, t.generations(b))
}
