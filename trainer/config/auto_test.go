package config

import (
	"strings"
	"testing"
)

func TestAutoStandsForARuleAndAnEstimator(t *testing.T) {
	for _, c := range []struct {
		keys, growth, estimator string
		warns                   bool
	}{
		{"", "split", "fork", false},
		{"A.rollout.agent.function.path=agent.py", "independent", "grpo", false},
		{"A.rollout.agent.environment.path=game.py", "independent", "grpo", false},
		{"A.rollout.multi_turn.function_tool_path=tools.py", "independent", "grpo", false},
		{"A.rollout.agent.environment.path=game.py algorithm.adv_estimator=fork", "independent", "fork", false},
		{"algorithm.custom_advantage.path=mine.py", "split", "custom", false},
		{"algorithm.adv_estimator=grpo", "split", "grpo", true},
		{"critic.enable=true", "split", "gae", true},
		{"A.rollout.infer_mode=vanilla", "", "gae", false},
	} {
		loaded, notices := load(t,
			words("data.train_files=x A.model.path=m A.rollout.n=4 A.rollout.tree_growth=auto "+c.keys)...)
		if loaded.growth() != c.growth || loaded.Algorithm.AdvEstimator != c.estimator ||
			strings.Contains(notices, "adv_estimator=fork") != c.warns {
			t.Errorf("%q gives %q with %q, and says %q",
				c.keys, loaded.growth(), loaded.Algorithm.AdvEstimator, notices)
		}
		if strings.Contains(string(loaded.YAML()), "tree_growth: auto") {
			t.Errorf("%q is stored as auto, whose meaning may change", c.keys)
		}
	}
}
