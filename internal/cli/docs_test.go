package cli

import (
	"testing"

	"treepo/internal/doctable"
	"treepo/internal/option"
)

func TestDocsTables(t *testing.T) {
	serve, rollout := defaultServeOptions(), defaultRolloutOptions()
	doctable.Check(t, "../../docs/cli.md", map[string]string{
		"model":   doctable.Flags(option.Of(&serve.engine)),
		"serve":   doctable.Flags(option.Of(&serve, &serve.server)),
		"rollout": doctable.Flags(option.Of(&rollout)),
	})
}
