package objective

import "testing"

func TestIdleTokensDoNotDiluteTheRatiosFigures(t *testing.T) {
	for surrogate, clipped := range map[Surrogate]float64{PPO: 0.25, CISPO: 1} {
		p, totals := Policy{Surrogate: surrogate, ClipLow: 0.2, ClipHigh: 0.2, ClipC: 3}, new(Totals)
		p.Add(totals, Token{Logprob: -1, OldLogprob: -1.5, Advantage: 1, Entropy: 2, Weight: 0.25})
		for range 3 {
			p.AddIdle(totals, Token{Entropy: 4, Weight: 0.25})
		}
		m := p.Metrics(totals)
		if m["actor/ppo_kl"] != -0.5 || m["actor/pg_clipfrac"] != clipped || m["actor/entropy"] != 3.5 {
			t.Errorf("surrogate %d: %v", surrogate, m)
		}
	}
}

func TestALinearDecayEndsAtItsFloor(t *testing.T) {
	s := Schedule{LR: 8, Warmup: 2, Steps: 6, Linear: true, MinRatio: 0.5}
	for done, want := range []float64{0, 4, 8, 7, 6, 5, 4, 4} {
		if got := s.At(done); got != want {
			t.Errorf("after %d steps the rate is %v, want %v", done, got, want)
		}
	}
}
