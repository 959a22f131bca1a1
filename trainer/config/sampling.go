package config

import (
	"encoding/json"
	"reflect"
	"slices"

	"treepo/internal/options/dotted"
	"treepo/sampling"
	"treepo/tree"
)

// autoGrowth is the value of tree_growth that stands for the growth rule and the estimator that learn fastest.
const autoGrowth = "auto"

// resolveGrowth settles the keys of the growth rule that follow from others when they are not given.
func (r *resolution) resolveGrowth() {
	own := &r.config.ActorRolloutRef.Rollout
	unset := func(key string) bool { return r.given[rollout+key].Value == nil }
	if unset("tree_growth") && own.CustomGrowth.Path != "" {
		own.TreeGrowth = tree.Custom
	}
	switch {
	case unset("infer_mode") && (!unset("tree_growth") || own.TreeGrowth == tree.Custom):
		own.InferMode = "tree"
	case unset("tree_growth") && own.TreeGrowth != tree.Custom && own.InferMode == "tree" &&
		(own.Agent.DefaultAgentLoop == "tool_agent" || r.config.UsesEnvironment()):
		own.TreeGrowth = tree.Split
	}
	if own.TreeGrowth == autoGrowth {
		r.resolveAuto()
	}
	if unset("tree_max_depth") && own.TreeMaxTokenPerStep > 0 {
		own.TreeMaxDepth = max(own.TreeMaxDepth, (r.config.Data.MaxResponseLength-1)/own.TreeMaxTokenPerStep+1)
	}
}

// resolveAuto replaces auto by what it stands for, so that a run's stored config says how it was trained.
// An estimator that the recipe names stays, as does the one that its hook or its critic implies.
func (r *resolution) resolveAuto() {
	c := r.config
	growth, estimator := tree.Split, forkEstimator
	if c.HasAgent() { // fork would not credit the turns of an episode that has parted from the others
		growth, estimator = tree.Independent, "grpo"
	}
	c.ActorRolloutRef.Rollout.TreeGrowth = growth
	_, hooked := r.defaults[estimatorKey]
	critic := c.Critic.Enable != nil && *c.Critic.Enable
	if c.growth() != "" && r.given[estimatorKey].Value == nil && !hooked && !critic {
		c.Algorithm.AdvEstimator = estimator
	}
}

// askedForAuto reports whether the recipe says tree_growth=auto.
func (c *Config) askedForAuto() bool {
	return slices.ContainsFunc(c.given, func(s dotted.Setting) bool {
		text, _ := dotted.Text(s.Value)
		return canonical(s.Key) == rollout+"tree_growth" && text == autoGrowth
	})
}

// growth returns the rule that infer_mode and tree_growth select, or "" for plain sampling, which reads no tree key.
func (c *Config) growth() string {
	if r := &c.ActorRolloutRef.Rollout; r.InferMode == "tree" {
		return r.TreeGrowth
	}
	return ""
}

// TrainSampling returns how a step's responses are drawn. The seed is the caller's to set.
func (c *Config) TrainSampling() (tree.Options, sampling.Params) {
	r := &c.ActorRolloutRef.Rollout
	params := r.params(r.DoSample, r.Temperature, r.TopP, r.TopK)
	if c.growth() != "" {
		return c.treeOptions(), params
	}
	plain := tree.Plain(r.N, c.Data.MaxResponseLength)
	if e := c.Algorithm.AdvEstimator; e == "node" || e == forkEstimator {
		plain.Growth = tree.Independent // the same samples, with their shared prefixes as nodes
	}
	return plain, params
}

// treeOptions copies each tree key into the option of a rollout request that the key's request tag names.
func (c *Config) treeOptions() tree.Options {
	r, keys := &c.ActorRolloutRef.Rollout, map[string]reflect.Value{}
	for field, value := range reflect.ValueOf(r).Elem().Fields() {
		keys[field.Tag.Get("request")] = value
	}
	o := tree.Options{MaxTokens: c.Data.MaxResponseLength}
	for field, option := range reflect.ValueOf(&o).Elem().Fields() {
		if name := field.Tag.Get("json"); name != "" && keys[name].IsValid() {
			option.Set(keys[name])
		}
	}
	if o.MaxWidth == -1 {
		o.MaxWidth = r.N
	}
	return o
}

// ValSampling returns how validation draws: never as a tree, whose leaves are
// not independent samples.
func (c *Config) ValSampling() (tree.Options, sampling.Params) {
	r := &c.ActorRolloutRef.Rollout
	v := r.ValKwargs
	return tree.Plain(v.N, c.Data.MaxResponseLength), r.params(v.DoSample, v.Temperature, v.TopP, v.TopK)
}

func (r *Rollout) params(sample bool, temperature, topP float64, topK int) sampling.Params {
	p := sampling.DefaultParams()
	p.Temperature, p.TopP, p.TopK = temperature, topP, topK
	if !sample {
		p.Temperature = 0
	}
	// Keep the stop string in the text, since a reward may look for one such as </answer>.
	p.Stop, p.IncludeStop = r.Stop, true
	p.IgnoreEOS, p.LogprobsMode = r.IgnoreEOS, sampling.Tempered
	p.StructuredOutputs = r.StructuredOutputs.params()
	return p
}

// StructuredOutputs turn on constrained decoding, in training and in validation.
type StructuredOutputs struct {
	JSON   string   `key:"json" help:"constrained decoding: a JSON Schema, as a string, that every response must satisfy"`
	Regex  string   `key:"regex" help:"constrained decoding: a regular expression that every response must match in full"`
	Choice []string `key:"choice" help:"constrained decoding: every response must be one of these strings"`
}

func (s StructuredOutputs) params() *sampling.StructuredOutputs {
	o := &sampling.StructuredOutputs{Regex: s.Regex}
	if s.JSON != "" {
		o.JSON, _ = json.Marshal(s.JSON)
	}
	if len(s.Choice) > 0 {
		o.Choice = s.Choice
	}
	if o.IsZero() {
		return nil
	}
	return o
}
