package cli

import (
	"testing"

	"treepo/internal/arithmetic"
	"treepo/internal/bench"
	"treepo/internal/convert"
	"treepo/internal/countdown"
	"treepo/internal/doctable"
	"treepo/internal/option"
)

func TestDocsTables(t *testing.T) {
	serve, rollout := defaultServeOptions(), defaultRolloutOptions()
	doctable.Check(t, "../../docs/cli.md", map[string]string{
		"model":      doctable.Flags(option.Of(&serve.engine)),
		"serve":      doctable.Flags(option.Of(&serve, &serve.server)),
		"rollout":    doctable.Flags(option.Of(&rollout)),
		"eval":       doctable.Flags(option.Of(new(defaultEvalOptions()))),
		"merge":      doctable.Flags(option.Of(new(defaultMergeOptions()))),
		"countdown":  doctable.Flags(option.Of(new(countdown.DefaultOptions()))),
		"arithmetic": doctable.Flags(option.Of(new(arithmetic.DefaultOptions()))),
		"source":     doctable.Flags(option.Of(new(sourceOptions), new(convert.Columns), new(convert.CountdownColumns))),
		"reward":     doctable.Flags(option.Of(new(defaultRowOptions()))),
		"score":      doctable.Flags(option.Of(new(defaultScoreOptions()))),
		"check":      doctable.Flags(option.Of(new(checkOptions))),
		"algorithms": doctable.Flags(option.Of(new(bench.DefaultAlgorithmOptions()))),
		"bench":      doctable.Flags(option.Of(new(bench.DefaultOptions()))),
	})
}
