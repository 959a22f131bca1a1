// Package bench measures treepo on the machine at hand, beside its peers. The
// contestants take turns, so that a noisy machine slows them alike.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"

	"treepo/engine"
	"treepo/sampling"
)

// Options say what to measure, and against whom. Start from [DefaultOptions].
type Options struct {
	Only             string `json:"only" help:"measure only sampling, or only the update"`
	Rounds           int    `json:"rounds" help:"turns that each contestant takes; the report gives medians"`
	Shape            string `json:"shape" help:"measure random weights in place of a model: tiny, qwen2.5-0.5b or qwen2.5-7b"`
	Scale            int    `json:"scale" help:"multiplies the lengths of the prefill, the decoding and the update; 4 suits a GPU"`
	Recompute        bool   `json:"recompute" help:"update with activation recomputation"`
	OptimizerOffload bool   `json:"optimizer_offload" help:"on a GPU, update with the optimizer's state in the host's memory"`
	LlamaCpp         string `json:"llama_cpp" help:"a folder with llama-batched-bench and the same model as model.gguf, to compare sampling with"`
	Python           string `json:"python" help:"a Python that has torch and transformers, to compare the update with"`

	// Progress gets a line for each turn. Nil is silent.
	Progress io.Writer `json:"-"`
}

// DefaultOptions measures treepo alone, three times.
func DefaultOptions() Options { return Options{Rounds: 3, Scale: 1} }

// Validate returns a [*sampling.FieldError] for the first option that is wrong.
func (o Options) Validate() error {
	switch {
	case o.Only != "" && o.Only != "sampling" && o.Only != "update":
		return sampling.Invalid("only", "is %q; use sampling or update", o.Only)
	case o.Rounds < 1:
		return sampling.Invalid("rounds", "is %d; use 1 or more", o.Rounds)
	case o.Scale < 1 || o.Scale > 64:
		return sampling.Invalid("scale", "is %d; use 1 to 64", o.Scale)
	}
	return nil
}

// Run measures an engine that has no other work, and writes a report in Markdown. The
// update changes the engine's weights.
func Run(ctx context.Context, e *engine.Engine, o Options, report io.Writer) error {
	if err := o.Validate(); err != nil {
		return err
	}
	info := e.Info()
	if need := o.Scale*prefillTokens + 1; info.MaxModelLen < need {
		return sampling.Invalid("max_model_len", "is %d, and the workloads need %d; raise it, or kv_cache_memory", info.MaxModelLen, need)
	}
	if o.Progress == nil {
		o.Progress = io.Discard
	}
	fmt.Fprintf(report, "%s of %.0fM parameters on %s. Tokens a second: median (least to most) of %d rounds.\n",
		info.Architecture, float64(info.Parameters)/1e6, info.Device, o.Rounds)
	b := &bench{engine: e, Options: o, report: report, random: rand.New(rand.NewPCG(1, 1))}
	if o.Only != "update" {
		if err := b.sampling(ctx); err != nil {
			return err
		}
	}
	if o.Only != "sampling" {
		return b.update(ctx)
	}
	return nil
}

type bench struct {
	Options
	engine *engine.Engine
	report io.Writer
	random *rand.Rand
}

// tokens returns new random ids, which no cache has seen.
func (b *bench) tokens(n int) []int32 {
	ids := make([]int32, 0, n)
	for len(ids) < n {
		if id := b.random.Int32N(1 << 15); b.engine.HasToken(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// rates are tokens a second, by workload.
type rates map[string]float64

// A contestant is treepo, or a peer under one of its settings.
type contestant struct {
	setting string
	run     func(context.Context) (rates, error)
	rounds  []rates
}

// sorted returns a workload's rate in each round so far, from the least.
func (c *contestant) sorted(workload string) []float64 {
	var all []float64
	for _, r := range c.rounds {
		all = append(all, r[workload])
	}
	slices.Sort(all)
	return all
}

func (c *contestant) median(workload string) float64 {
	all := c.sorted(workload)
	return (all[(len(all)-1)/2] + all[len(all)/2]) / 2
}

func (c *contestant) describe(workload string) string {
	all := c.sorted(workload)
	return fmt.Sprintf("%.0f (%.0f to %.0f)", c.median(workload), all[0], all[len(all)-1])
}

func best(peers []*contestant, workload string) *contestant {
	return slices.MaxFunc(peers, func(a, b *contestant) int { return cmp.Compare(a.median(workload), b.median(workload)) })
}

// race runs the rounds. It returns the peer's settings that were ever close to its best;
// the others drop out as soon as that is clear.
func (b *bench) race(ctx context.Context, ours *contestant, peers []*contestant) ([]*contestant, error) {
	for round := range b.Rounds {
		for _, c := range append([]*contestant{ours}, peers...) {
			r, err := c.run(ctx)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.setting, err)
			}
			c.rounds = append(c.rounds, r)
			fmt.Fprintf(b.Progress, "round %d, %s:", round+1, c.setting)
			for _, workload := range slices.Sorted(maps.Keys(r)) {
				fmt.Fprintf(b.Progress, " [%s] %.0f", workload, r[workload])
			}
			fmt.Fprintln(b.Progress)
		}
		all := slices.Clone(peers)
		peers = slices.DeleteFunc(peers, func(c *contestant) bool {
			for workload := range c.rounds[0] {
				if c.median(workload) >= 0.75*best(all, workload).median(workload) {
					return false
				}
			}
			return true
		})
	}
	return peers, nil
}

// table reports each workload, beside the peer's best setting for it.
func (b *bench) table(workloads []string, ours *contestant, peer string, peers []*contestant) {
	if len(peers) == 0 {
		fmt.Fprint(b.report, "\n| workload | treepo |\n|---|---|\n")
	} else {
		fmt.Fprintf(b.report, "\n| workload | treepo | %s | ratio | its best setting |\n|---|---|---|---|---|\n", peer)
	}
	for _, w := range workloads {
		fmt.Fprintf(b.report, "| %s | %s |", w, ours.describe(w))
		if len(peers) > 0 {
			p := best(peers, w)
			fmt.Fprintf(b.report, " %s | %.2f | %s |", p.describe(w), ours.median(w)/p.median(w), p.setting)
		}
		fmt.Fprintln(b.report)
	}
	fmt.Fprintln(b.report)
}
