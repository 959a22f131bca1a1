package trainer

import (
	"math"
	"time"

	"treepo/internal/data/runfolder"
	"treepo/trainer/config"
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

// A runningStats tracks the mean, variance, minimum and maximum of some values. All are 0 while it has none.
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

// A summary holds statistics by the metric's name.
type summary map[string]*runningStats

func (s summary) of(name string) *runningStats {
	if s[name] == nil {
		s[name] = new(runningStats)
	}
	return s[name]
}

// describe adds the figures of a finished step's batch.
func (b batch) describe(c *config.Config, state runfolder.State, m metrics) {
	shape, _ := c.TrainSampling()
	stats, means := summary{}, summary{}
	generated := 0
	for _, g := range b {
		inNodes, _ := g.tree.Tokens()
		generated += inNodes
		for i := range g.trajectories {
			r := &g.trajectories[i]
			r.summarize(stats)
			stats.of("prompt_length").add(float64(len(g.prompt.IDs)))
			means.of("prompt_length/clip_ratio").add(oneIf(len(g.prompt.IDs) == c.Data.MaxPromptLength))
			means.of("response_length/clip_ratio").add(oneIf(len(r.TokenIDs) == shape.Budget()))
			means.of("critic/acc/mean").add(r.result.Acc)
			for name, value := range r.result.Parts {
				means.of("reward/parts/" + name).add(value)
			}
			means.of("tree/depth/mean").add(float64(len(r.NodeIDs)))
			means.of("tree/forced_ratio").add(oneIf(r.ForcedAnswer))
			if buffer := c.RewardModel.OverlongBuffer; buffer.Enable && buffer.Log {
				means.of("critic/overlong_reward/mean").add(-c.Overlong().Penalty(len(r.TokenIDs)))
			}
		}
	}
	if c.Async() != nil {
		b.describeStaleness(stats)
	}
	for name, s := range stats {
		m[name+"/mean"], m[name+"/max"], m[name+"/min"] = s.mean(), s.max, s.min
	}
	for name, s := range means {
		m[name] = s.mean()
	}
	responseTokens, seconds := stats["response_length"].sum, m["timing_s/step"]
	m["tree/generated_tokens"] = float64(generated)
	m["tree/saved_ratio"] = 1 - float64(generated)/responseTokens
	m["training/global_step"], m["training/epoch"] = float64(state.Step), float64(state.Epoch)
	m["perf/total_num_tokens"] = responseTokens + stats["prompt_length"].sum
	m["perf/time_per_step"], m["perf/throughput"] = seconds, m["perf/total_num_tokens"]/seconds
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
