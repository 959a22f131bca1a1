package tree

// These rules fork between the turns of an episode, so that siblings share the earlier turns and tool calls.

// Turns returns the position at which each of the model's turns starts: 0, and the position after each tool result.
func (s *Segment) Turns() (starts []int) {
	for at, mask := range s.Mask {
		if mask != 0 && (at == 0 || s.Mask[at-1] == 0) {
			starts = append(starts, at)
		}
	}
	return starts
}

// treeGRPOPolicy is Tree-GRPO's rule (arXiv 2509.21240). After a few chains, each in turn is forked at the
// start of one of its turns, drawn evenly.
type treeGRPOPolicy struct{}

func (treeGRPOPolicy) Grow(s State) (forks []Fork) {
	if len(s.Paths) == 0 {
		return firstRound(s.Options)
	}
	for i := range s.Left() {
		path := i % len(s.Paths)
		turns := s.Paths[path].Turns()
		forks = append(forks, Fork{Path: path, At: turns[int(s.Key.Uniform(i)*float64(len(turns)))], Rows: 1})
	}
	return forks
}

// arpoPolicy is ARPO's rule (arXiv 2507.19849). After a tool's result a path forks by chance, the more likely
// the more its entropy has risen since its first turn. If none does, new chains fill the tree.
type arpoPolicy struct{}

// The paper's settings.
const (
	arpoProbability, arpoEntropyWeight = 0.5, 0.2
	arpoWindow                         = 20 // tokens of a turn whose entropy counts
)

func (arpoPolicy) Grow(s State) (forks []Fork) {
	if len(s.Paths) == 0 {
		return firstRound(s.Options)
	}
	turns := make([][]int, len(s.Paths))
	most := 0
	for i := s.Newest; i < len(s.Paths); i++ {
		turns[i] = s.Paths[i].Turns()
		most = max(most, len(turns[i]))
	}
	for turn := 1; turn < most; turn++ {
		for i, starts := range turns {
			if turn >= len(starts) || starts[turn] <= s.Paths[i].Start {
				continue
			}
			p := &s.Paths[i]
			chance := arpoProbability + float64(arpoEntropyWeight*(p.entropyFrom(starts[turn])-p.entropyFrom(0)))
			for try := range max(1, s.Options.FixedStepWidth-1) {
				if len(forks) < s.Left() && s.Key.Child(i).Child(turn).Uniform(try) < chance {
					forks = append(forks, Fork{Path: i, At: starts[turn], Rows: 1})
				}
			}
		}
	}
	if forks == nil {
		return []Fork{{Path: Prompt, Rows: s.Left(), Split: true}}
	}
	return forks
}

// entropyFrom returns the mean entropy at the start of a turn, in nats.
func (p *Path) entropyFrom(start int) float64 {
	end := start
	for end < min(len(p.Mask), start+arpoWindow) && p.Mask[end] != 0 {
		end++
	}
	return sampledMean(p.Entropy[start:end], p.Mask[start:end])
}
