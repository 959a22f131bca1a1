package trainer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"treepo/internal/data/runfolder"
	"treepo/internal/rollout"
	"treepo/internal/testing/testmodel"
	"treepo/trainer/config"
	"treepo/tree"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// guesser writes a random model that often ends early, and whose spare ids are
// answers to GSM8K: "#### 1" or "#### 2". So its rewards vary, and it can learn.
func guesser(t *testing.T, spec testmodel.Spec) string {
	t.Helper()
	generation := map[string]any{
		"eos_token_id": []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 14, 15, 16, 17, 18, 19, 20, testmodel.EndOfText},
	}
	maps.Copy(generation, spec.GenerationConfig)
	spec.GenerationConfig = generation
	dir := testmodel.Write(t, spec)
	path := filepath.Join(dir, "tokenizer.json")
	data, err := os.ReadFile(path)
	must(t, err)
	var tokenizer map[string]any
	must(t, json.Unmarshal(data, &tokenizer))
	for id := testmodel.Tokens; id < testmodel.Vocabulary-2; id++ {
		token := map[string]any{"id": id, "content": fmt.Sprintf("#### %d (%d)", 1+id%2, id)}
		tokenizer["added_tokens"] = append(tokenizer["added_tokens"].([]any), token)
	}
	data, err = json.Marshal(tokenizer)
	must(t, err)
	write(t, path, string(data))
	return dir
}

// questions writes rows whose prompts are q0, q1 and so on, and whose answer is 1.
func questions(t *testing.T, source string, count int) string {
	t.Helper()
	var rows strings.Builder
	for i := range count {
		fmt.Fprintf(&rows,
			`{"data_source": %q, "prompt": "q%d", "reward_model": {"ground_truth": "1"}}`+"\n", source, i)
	}
	return write(t, filepath.Join(t.TempDir(), "rows.jsonl"), rows.String())
}

// A recipe is a run's arguments, in which A. stands for actor_rollout_ref.
type recipe []string

// tiny is two steps of GRPO on 16 rows.
func tiny(t *testing.T) recipe {
	t.Helper()
	return recipe{
		"A.model.path=" + guesser(t, testmodel.Spec{}), "data.train_files=" + questions(t, "openai/gsm8k", 16),
		"data.train_batch_size=4", "data.max_prompt_length=16", "data.max_response_length=12", "A.rollout.n=4",
		"A.actor.optim.lr=1e-3", "data.apply_chat_template=false", "A.model.enable_gradient_checkpointing=true",
		"algorithm.adv_estimator=grpo", "trainer.total_training_steps=2", "trainer.save_freq=100", "trainer.threads=1",
		"trainer.device=" + testmodel.Device(),
	}.anew(t)
}

// trees makes a run sample trees with forced answers, under every part of the loop that keeps state.
func (s recipe) trees() recipe {
	return s.with("A.rollout.infer_mode=tree", "A.rollout.n=6", "A.rollout.tree_max_token_per_step=3",
		"A.rollout.tree_max_depth=4",
		"A.rollout.tree_force_answer_remaining_token=4", "A.rollout.tree_answer_start_tag=so",
		"A.rollout.temperature=0.9",
		"algorithm.adv_estimator=tree_reinforce_plus_plus_baseline", "A.actor.ppo_mini_batch_size=3",
		"A.actor.shuffle=true",
		"algorithm.use_kl_in_reward=true", "algorithm.kl_ctrl.type=adaptive", "algorithm.kl_ctrl.horizon=50",
		"algorithm.kl_ctrl.kl_coef=0.1",
		"A.actor.use_kl_loss=true", "A.actor.entropy_coeff=0.01", "A.actor.optim.lr_scheduler_type=cosine",
		"algorithm.filter_groups.enable=true", "algorithm.filter_groups.metric=acc")
}

func (s recipe) with(more ...string) recipe { return slices.Concat(s, more) }

// anew is the same run in another folder.
func (s recipe) anew(t *testing.T) recipe { return s.with("trainer.default_local_dir=" + t.TempDir()) }

func (s recipe) load() (*config.Config, error) {
	args := slices.Clone(s)
	for i, arg := range args {
		if rest, ok := strings.CutPrefix(arg, "A."); ok {
			args[i] = "actor_rollout_ref." + rest
		}
	}
	c, _, err := config.Load(args, nil)
	return c, err
}

func (s recipe) open(ctx context.Context, o Options) (*Trainer, error) {
	c, err := s.load()
	if err != nil {
		return nil, err
	}
	return Open(ctx, c, o)
}

func (s recipe) try(ctx context.Context, log io.Writer) error {
	trainer, err := s.open(ctx, Options{Log: log})
	if err != nil {
		return err
	}
	defer trainer.Close()
	return trainer.Run(ctx)
}

// run returns the log.
func (s recipe) run(t *testing.T) string {
	t.Helper()
	var log strings.Builder
	if err := s.try(t.Context(), &log); err != nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	return log.String()
}

func (s recipe) path(t *testing.T, name ...string) string {
	t.Helper()
	c, err := s.load()
	must(t, err)
	return filepath.Join(c.Trainer.DefaultLocalDir, filepath.Join(name...))
}

func readRows[Row any](t *testing.T, path string) []Row {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	var rows []Row
	for line := range bytes.Lines(data) {
		rows = append(rows, *new(Row))
		must(t, json.Unmarshal(line, &rows[len(rows)-1]))
	}
	return rows
}

func (s recipe) metrics(t *testing.T) []metrics {
	t.Helper()
	return readRows[metrics](t, s.path(t, runfolder.Metrics))
}

// column returns a metric at each step that has it.
func (s recipe) column(t *testing.T, name string) (values []float64) {
	t.Helper()
	for _, row := range s.metrics(t) {
		if value, ok := row[name]; ok {
			values = append(values, value)
		}
	}
	return values
}

func (s recipe) wantColumn(t *testing.T, name string, want ...float64) {
	t.Helper()
	if got := s.column(t, name); !slices.Equal(got, want) {
		t.Errorf("%s is %v, want %v", name, got, want)
	}
}

// weights digests the tensors of a step's checkpoint: served weights, masters and moments.
func (s recipe) weights(t *testing.T, step int) string {
	t.Helper()
	digest, files := sha256.New(), 0
	must(t, filepath.WalkDir(s.path(t, runfolder.Checkpoint(step)), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".safetensors" {
			return err
		}
		data, err := os.ReadFile(path)
		digest.Write(data)
		files++
		return err
	}))
	if files < 2 {
		t.Fatalf("the checkpoint has %d files of tensors", files)
	}
	return fmt.Sprintf("%x", digest.Sum(nil))
}

// wantSameRun compares the weights at a step, and every metric that is not a time.
func wantSameRun(t *testing.T, got, want recipe, step int) {
	t.Helper()
	if got.weights(t, step) != want.weights(t, step) {
		t.Errorf("the weights of step %d differ", step)
	}
	a, b := got.metrics(t), want.metrics(t)
	for _, row := range slices.Concat(a, b) {
		maps.DeleteFunc(row, func(name string, _ float64) bool {
			return strings.HasPrefix(name, "timing_s/") || strings.HasPrefix(name, "perf/")
		})
	}
	if !reflect.DeepEqual(a, b) {
		t.Errorf("the metrics differ:\n got %v\nwant %v", a, b)
	}
}

// A watcher calls a function with each line of a log.
type watcher func(line string)

func (w watcher) Write(p []byte) (int, error) {
	w(string(p))
	return len(p), nil
}

func readJSON[T any](t *testing.T, path string) (value T) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(data, &value))
	return value
}

// groupOf returns the group of a tree that has no rewards yet.
func groupOf(t tree.Tree) *group {
	responses := make([]rollout.Response, len(t.Trajectories))
	return newGroup(&rollout.Group{Prompt: new(rollout.Prompt), Tree: &t, Responses: responses})
}
