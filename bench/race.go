package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"treepo/engine"
	"treepo/internal/device/cpu"
)

// A peer at under half the best peer's speed runs only one round if that takes longer than hopelessSeconds.
const hopelessSeconds = 30

// A workload is a row of the report.
type workload struct {
	name, unit string
	amount     float64 // of the unit, in a turn
	// What a turn must at least compute and read: the matmuls and attention, and the weights.
	flops, bytes float64

	ours func(context.Context, *engine.Engine) (measurement, error)
	// peerRequest returns the work for a peer, shortened for the trial of a setting. If it is nil, the report
	// repeats the peers' figures of the previous workload.
	peerRequest func(short bool) peerRequest
}

// A measurement is one contestant's run of a workload.
type measurement struct {
	Seconds float64 `json:"seconds"`
	Memory  float64 `json:"memory,omitempty"` // the peak that was resident, in bytes
}

// An entry is one contestant's rounds.
type entry struct {
	Name    string    `json:"name"`
	Setting string    `json:"setting,omitempty"`
	Rates   []float64 `json:"rates"`
	Memory  float64   `json:"memory,omitempty"`

	peer *peer // nil for treepo
}

// A result is a workload's entries, and the limits of the machine in each round.
type result struct {
	Workload string    `json:"workload"`
	Unit     string    `json:"unit"`
	Ours     *entry    `json:"treepo"`
	Baseline *entry    `json:"baseline,omitempty"`
	Peers    []*entry  `json:"peers"`
	Flops    []float64 `json:"peak_flops,omitempty"`
	Bytes    []float64 `json:"peak_bytes_per_second,omitempty"`

	workload workload
}

func median(x []float64) float64 {
	x = slices.Sorted(slices.Values(x))
	return (x[(len(x)-1)/2] + x[len(x)/2]) / 2
}

func (e *entry) rate() float64 { return median(e.Rates) }

// fastest returns the peer to beat, or nil.
func (r *result) fastest() *entry {
	if len(r.Peers) == 0 {
		return nil
	}
	return slices.MaxFunc(r.Peers, func(a, b *entry) int { return cmp.Compare(a.rate(), b.rate()) })
}

// gains returns treepo's speed over the baseline's, in each round.
func (r *result) gains() (gains []float64) {
	for i, rate := range r.Ours.Rates {
		gains = append(gains, rate/r.Baseline.Rates[i])
	}
	return gains
}

// engines returns the engine under test, and then the baseline if there is one.
func (b *bench) engines() []*engine.Engine {
	if b.Baseline == nil {
		return []*engine.Engine{b.engine}
	}
	return []*engine.Engine{b.engine, b.Baseline}
}

// warmUp runs workloads untimed, which faults in the memory that the rounds use.
func (b *bench) warmUp(ctx context.Context, workloads ...workload) error {
	for _, e := range b.engines() {
		for _, w := range workloads {
			if _, err := w.ours(ctx, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// race gives each contestant its rounds of some workloads, in turn, and reports them.
func (b *bench) race(ctx context.Context, workloads ...workload) ([]*result, error) {
	var results []*result
	for _, w := range workloads {
		r := &result{Workload: w.name, Unit: w.unit, Ours: &entry{Name: "treepo"}, Peers: b.enrol(ctx, w), workload: w}
		if b.Baseline != nil {
			r.Baseline = &entry{Name: "treepo in " + b.Baseline.Info().Precision}
		}
		results = append(results, r)
	}
	for round := range b.Rounds {
		for _, r := range results {
			if err := b.round(ctx, r, round); err != nil {
				return nil, fmt.Errorf("%s: %w", r.Workload, err)
			}
		}
	}
	for i, r := range results {
		if r.workload.peerRequest == nil && i > 0 {
			r.Peers = results[i-1].Peers
		}
	}
	b.results = append(b.results, results...)
	b.table(results)
	return results, b.save()
}

// enrol returns an entry for each peer that takes a workload, with the setting that won its trials.
func (b *bench) enrol(ctx context.Context, w workload) (entries []*entry) {
	if w.peerRequest == nil {
		return nil
	}
	for _, p := range b.peers {
		best, least := "", 0.0
		for _, setting := range p.settingsFor(ctx, w.peerRequest(true)) {
			if t, ok := p.run(ctx, w.peerRequest(true), setting); ok {
				fmt.Fprintf(b.Progress, "%s, trial of %s (%s): %.2f s\n", w.name, p.name, setting, t.Seconds)
				if best == "" || t.Seconds < least {
					best, least = setting, t.Seconds
				}
			}
		}
		if best != "" {
			entries = append(entries, &entry{Name: p.name, Setting: best, peer: p})
		}
	}
	return entries
}

func (b *bench) round(ctx context.Context, r *result, round int) error {
	w := r.workload
	record := func(e *entry, t measurement) {
		e.Rates, e.Memory = append(e.Rates, w.amount/t.Seconds), max(e.Memory, t.Memory)
		fmt.Fprintf(b.Progress, "%s, round %d, %s: %.4g %s a second, in %.2f s\n",
			w.name, round+1, e.Name, w.amount/t.Seconds, w.unit, t.Seconds)
	}
	if !b.info.OnGPU && w.flops > 0 {
		limits, err := cpu.MeasureLimits(b.info.Threads, b.runner.Config.Precision)
		if err != nil {
			return err
		}
		r.Flops, r.Bytes = append(r.Flops, limits.Flops), append(r.Bytes, limits.Bytes)
	}
	for i, e := range b.engines() {
		t, err := w.ours(ctx, e)
		if err != nil {
			return err
		}
		record([]*entry{r.Ours, r.Baseline}[i], t)
	}
	for _, e := range r.Peers {
		if round > 0 && e.rate() < r.fastest().rate()/2 && w.amount/e.rate() > hopelessSeconds {
			continue
		}
		if t, ok := e.peer.run(ctx, w.peerRequest(false), e.Setting); ok {
			record(e, t)
		}
	}
	r.Peers = slices.DeleteFunc(r.Peers, func(e *entry) bool { return len(e.Rates) == 0 })
	return ctx.Err()
}
