package dataset

import (
	"encoding/json"

	"treepo/tree"
)

// A Pair is a row for TRL's DPO trainer. Prompt, Chosen and Rejected are all texts, or all lists of messages.
type Pair struct {
	FormatVersion int `json:"format_version"`
	Prompt        any `json:"prompt"`
	Chosen        any `json:"chosen"`
	Rejected      any `json:"rejected"`
}

// Pairs returns a pair for each fork whose branches differ in value: the best trajectory of the best branch,
// and the worst of the worst. The two agree up to the fork, so DPO's loss falls on what follows it.
// p is the prompt as it was sent, with its Text unless it is a chat.
func Pairs(p Prompt, t tree.Tree, rewards []float64) (pairs []Pair) {
	values := t.Values(rewards)
	type span struct{ best, worst int }
	branches := make([]*span, len(t.Nodes)+1) // of each parent, the prompt first
	trajectories := make([]*span, len(t.Nodes))
	widen := func(s **span, i int, by []float64) {
		switch {
		case *s == nil:
			*s = &span{i, i}
		case by[i] > by[(*s).best]:
			(*s).best = i
		case by[i] < by[(*s).worst]:
			(*s).worst = i
		}
	}
	for i, trajectory := range t.Trajectories {
		parent := -1
		for _, id := range trajectory.NodeIDs {
			widen(&branches[parent+1], id, values)
			widen(&trajectories[id], i, rewards)
			parent = id
		}
	}
	for _, fork := range branches {
		if fork == nil {
			continue
		}
		chosen, rejected := trajectories[fork.best].best, trajectories[fork.worst].worst
		if fork.best != fork.worst && rewards[chosen] > rewards[rejected] {
			pairs = append(pairs, newPair(p, t.Trajectories[chosen].Text, t.Trajectories[rejected].Text))
		}
	}
	return pairs
}

func newPair(p Prompt, chosen, rejected string) Pair {
	if p.Messages == nil {
		return Pair{formatVersion, p.Text, chosen, rejected}
	}
	reply := func(text string) any { return []map[string]string{{"role": "assistant", "content": text}} }
	return Pair{formatVersion, json.RawMessage(p.Messages), reply(chosen), reply(rejected)}
}

// Steps are a row for TRL's trainer of process reward models (PRMs).
type Steps struct {
	FormatVersion int      `json:"format_version"`
	Prompt        string   `json:"prompt"`
	Completions   []string `json:"completions"`
	Labels        []bool   `json:"labels"`
}

// StepLabels returns a row for each leaf, with a step for each node that has text. As in Math-Shepherd, a step is
// labelled good if some trajectory through it is correct, which means an accuracy of at least 0.5.
func StepLabels(prompt string, t tree.Tree, accuracies []float64) (rows []Steps) {
	good, written := make([]bool, len(t.Nodes)), make([]bool, len(t.Nodes))
	for i, trajectory := range t.Trajectories {
		for _, id := range trajectory.NodeIDs {
			good[id] = good[id] || accuracies[i] >= 0.5
		}
	}
	for _, trajectory := range t.Trajectories {
		row, left := Steps{FormatVersion: formatVersion, Prompt: prompt}, trajectory.Text
		for _, id := range trajectory.NodeIDs {
			n := min(len(t.Nodes[id].Text), len(left)) // a stop string may have begun in this node
			if n > 0 {
				row.Completions = append(row.Completions, left[:n])
				row.Labels = append(row.Labels, good[id])
			}
			left = left[n:]
		}
		leaf := trajectory.NodeIDs[len(trajectory.NodeIDs)-1]
		if !written[leaf] && row.Labels != nil {
			rows = append(rows, row)
		}
		written[leaf] = true
	}
	return rows
}
