package cli

import (
	"bytes"
	"testing"

	"treepo/examples"
	"treepo/trainer/config"
)

func TestBuiltInRecipesEqualTheirFiles(t *testing.T) {
	for _, name := range examples.Names() {
		for _, override := range []string{
			"trainer.seed=0", "actor_rollout_ref.model.path=/models/mine", "actor_rollout_ref.rollout.infer_mode=tree",
		} {
			byName, notices, err := loadConfig([]string{override, name}, defaultFallback)
			if err != nil {
				t.Fatal(err)
			}
			byFile, _, err := config.Load([]string{"../../examples/" + name + ".yaml", override}, nil)
			if err != nil {
				t.Fatal(err)
			}
			if !bytes.Equal(byName.YAML(), byFile.YAML()) {
				t.Errorf("%s %s differs from its file in %v", name, override, byName.Diff(byFile))
			}
			if err := byName.Runnable(); err != nil || override == "trainer.seed=0" && len(notices) > 0 {
				t.Errorf("%s %s: %v, %q", name, override, err, notices)
			}
		}
	}
}
