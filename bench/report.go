package bench

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// figure gives three digits, or the whole part if that has more.
func figure(x float64) string {
	return strconv.FormatFloat(x, 'f', max(0, min(6, 2-int(math.Floor(math.Log10(x))))), 64)
}

func medianAndRange(x []float64) string {
	if len(x) == 1 {
		return figure(x[0]) + " (once)"
	}
	return fmt.Sprintf("%s (%s to %s)", figure(median(x)), figure(slices.Min(x)), figure(slices.Max(x)))
}

// table reports workloads, with a column for each peer that ran one of them.
func (b *bench) table(results []*result) {
	var names []string
	for _, r := range results {
		for _, e := range r.Peers {
			if !slices.Contains(names, e.Name) {
				names = append(names, e.Name)
			}
		}
	}
	header := slices.Concat([]string{"workload", "a second", "treepo"}, names)
	if len(names) > 0 {
		header = append(header, "to the fastest")
	}
	baseline := len(header)
	if e := results[0].Baseline; e != nil {
		header = append(header, e.Name, "to that")
	}
	if results[0].Flops != nil {
		header = append(header, "of the limit")
	}
	fmt.Fprintf(b.report, "\n| %s |\n%s|\n", strings.Join(header, " | "), strings.Repeat("|---", len(header)))
	for _, r := range results {
		cells := make([]string, len(header))
		copy(cells, []string{r.Workload, r.Unit, medianAndRange(r.Ours.Rates)})
		for _, e := range r.Peers {
			cells[slices.Index(header, e.Name)] = medianAndRange(e.Rates)
		}
		if best := r.fastest(); best != nil {
			cells[3+len(names)] = fmt.Sprintf("%.2f", r.Ours.rate()/best.rate())
		}
		if r.Baseline != nil {
			cells[baseline], cells[baseline+1] = medianAndRange(r.Baseline.Rates), medianAndRange(r.gains())
		}
		if r.Flops != nil {
			cells[len(cells)-1] = r.share()
		}
		fmt.Fprintf(b.report, "| %s |\n", strings.Join(cells, " | "))
	}
	fmt.Fprintln(b.report)
}

// share says how near treepo came to the limit that binds a workload, as measured before each of its turns.
func (r *result) share() string {
	var arithmetic, bandwidth []float64
	for i, rate := range r.Ours.Rates {
		turns := rate / r.workload.amount
		arithmetic = append(arithmetic, turns*r.workload.flops/r.Flops[i])
		bandwidth = append(bandwidth, turns*r.workload.bytes/r.Bytes[i])
	}
	if median(bandwidth) > median(arithmetic) {
		return fmt.Sprintf("%.0f%% of %.0f GB/s", 100*median(bandwidth), median(r.Bytes)/1e9)
	}
	return fmt.Sprintf("%.0f%% of %.0f GFLOP/s", 100*median(arithmetic), median(r.Flops)/1e9)
}

// describePeers names each peer's version and best settings, and says why one failed.
func (b *bench) describePeers() {
	for _, p := range b.peers {
		var settings []string
		for _, r := range b.results {
			for _, e := range r.Peers {
				if e.peer == p && !slices.Contains(settings, e.Setting) {
					settings = append(settings, e.Setting)
				}
			}
		}
		if len(settings) > 0 {
			fmt.Fprintf(b.report, "- %s %s. Settings that won a row: %s.\n",
				p.name, p.Version, strings.Join(settings, "; "))
		}
		if p.failure != nil {
			fmt.Fprintf(b.report, "- %s failed, and took no turn after that: %v\n", p.name, p.failure)
		}
	}
}

// save writes the results so far.
func (b *bench) save() error {
	if b.Out == "" {
		return nil
	}
	text, err := json.MarshalIndent(map[string]any{
		"format_version": 1, "device": b.info.Device, "precision": b.info.Precision,
		"parameters": b.info.Parameters, "results": b.results,
	}, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(b.Out, append(text, '\n'), 0o666)
}
