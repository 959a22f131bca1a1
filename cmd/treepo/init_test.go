package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"treepo/internal/testing/testmodel"
)

func TestInitWritesARecipeWhoseCommandsRun(t *testing.T) {
	model, rows := testmodel.Write(t, testmodel.Spec{}), "Question;Answer\r\n"
	for i := range 10 {
		rows += fmt.Sprintf("Why %d?;%d\r\n", i, i%2)
	}
	self, err := os.Executable()
	check(t, err)
	t.Chdir(t.TempDir())
	check(t, os.MkdirAll("runs/Ana's ${run}", 0o777))
	const out = "Ana's ${run}.yaml"
	initialize := []string{"init", file(t, "rows.csv", rows), "--model", model, "--out", out, "--max-tokens", "3"}
	recipe, log := run(t, 0, initialize...)
	same(t, "the file", contents(t, out), recipe)
	contains(t, recipe, "8 rows to train on, and 2 held out", "data.train_batch_size: 8", "${run}-2",
		"tree_growth: auto")
	contains(t, log, "raise --max-tokens")

	script := `treepo() { "$0" "$@"; }`
	for _, line := range regexp.MustCompile(`(?m)^#   (treepo .*)`).FindAllStringSubmatch(recipe, -1) {
		script += " && " + strings.Replace(line[1], ".yaml'", ".yaml'"+map[bool]string{
			true: " trainer.threads=1 trainer.total_training_steps=2", false: " --threads 1",
		}[strings.HasPrefix(line[1], "treepo train")], 1)
	}
	shell := exec.Command("bash", "-c", script, self)
	shell.Env = command(t).Env
	printed, err := shell.CombinedOutput()
	contains(t, string(printed), "step 2/2", "-2/global_step_2", `"baseline":`, "too few prompts for an interval")
	check(t, err)
	same(t, "whether a warning was printed", strings.Contains(string(printed), "does not use"), false)

	_, log = run(t, 2, initialize...)
	contains(t, log, "exists", "--force")
	check(t, os.Remove(out))
	_, log = run(t, 2, initialize...)
	contains(t, log, "test.jsonl exists")
	copies := filepath.Join("Ana's ${run}-data", "train.jsonl")
	check(t, os.WriteFile(copies, []byte(contents(t, copies)+contents(t, strings.Replace(copies, "train", "test", 1))+
		`{"prompt": "a", "ground_truth": 1}`+"\n"+`{"prompt": "b", "ground_truth": 1}`), 0o600))
	_, log = run(t, 2, append([]string{"init", copies, "--force"}, initialize[2:]...)...)
	contains(t, log, "is the data itself")
	recipe, _ = run(t, 0, append(initialize, "--force")...)
	contains(t, recipe, "${run}-3")
}

func TestTheCommandUsesThePythonOfItsVirtualEnvironment(t *testing.T) {
	venv := t.TempDir()
	check(t, exec.Command("python3", "-m", "venv", "--without-pip", venv).Run())
	function := file(t, "f.py", fmt.Sprintf("import sys\ndef compute_score(**_): return sys.prefix == %q", venv))
	cmd := command(t, "reward", "score", file(t, "rows.jsonl", `{"response": "a"}`),
		"custom_reward_function.path="+function)
	cmd.Args[0] = filepath.Join(venv, "bin", "treepo")
	check(t, os.Symlink(cmd.Path, cmd.Args[0]))
	out, err := cmd.Output()
	check(t, err)
	contains(t, string(out), `"score":1`)
}
