package trainer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"treepo/internal/data/runfolder"
	"treepo/internal/testing/testmodel"
)

func rowsOf(t *testing.T, prompts ...string) string {
	t.Helper()
	var rows strings.Builder
	for _, p := range prompts {
		fmt.Fprintf(&rows,
			`{"data_source": "openai/gsm8k", "prompt": %s, "reward_model": {"ground_truth": "1"}}`+"\n", p)
	}
	return write(t, filepath.Join(t.TempDir(), "rows.jsonl"), rows.String())
}

func (s recipe) wantPrompts(t *testing.T, want ...string) {
	t.Helper()
	trainer, err := s.with("data.train_batch_size=1").open(t.Context(), Options{})
	must(t, err)
	defer trainer.Close()
	var got []string
	for _, p := range trainer.collector.loader.prompts {
		got = append(got, trainer.engine.Decode(p.IDs, false))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the prompts are %q, want %q", got, want)
	}
}

func TestFormsOfAPrompt(t *testing.T) {
	model := testmodel.Write(t, testmodel.Spec{})
	write(t, filepath.Join(model, "chat_template.jinja"),
		"{{ mood }}[{{ messages[0].content }}]{% if add_generation_prompt %}>{% endif %}")
	s := tiny(t).with("A.model.path="+model, "data.apply_chat_template_kwargs.mood=ok",
		"data.train_files="+rowsOf(t, `"text"`, `[104, 105]`, `[{"role": "user", "content": "chat"}]`,
			`[{"role": "user", "content": "raw<think>"}]`))
	s.wantPrompts(t, "text", "hi", "ok[chat]>", "raw<think>")
	s.with("data.train_max_samples=2", "data.shuffle=false").wantPrompts(t, "text", "hi")
}

func TestOverlongPrompts(t *testing.T) {
	s := tiny(t).with("data.train_files="+rowsOf(t, `"abcde"`, `"0123456789"`), "data.max_prompt_length=5")
	s.with("data.truncation=left").wantPrompts(t, "abcde", "56789")
	s.with("data.truncation=right").wantPrompts(t, "abcde", "01234")
	s.with("data.truncation=middle").wantPrompts(t, "abcde", "01789")
	s.with("data.truncation=left", "data.filter_overlong_prompts=true").wantPrompts(t, "abcde")
	contains(t, s.with("data.filter_overlong_prompts=true", "data.train_batch_size=1").run(t),
		"data.train_files: dropped 1 of 2 prompts")
}

func TestBadInputIsRefusedBeforeTheFirstRollout(t *testing.T) {
	s, untrue := tiny(t), filepath.Join(t.TempDir(), "rows.jsonl")
	must(t, os.WriteFile(untrue, []byte(`{"prompt": "a", "data_source": "countdown"}`), 0o600))
	for want, args := range map[string][]string{
		"line 11: the prompt has 3 tokens, over data.max_prompt_length=2": {"data.max_prompt_length=2"},
		"every prompt is over":                {"data.max_prompt_length=1", "data.filter_overlong_prompts=true"},
		"do not fit a context of 1024":        {"data.max_response_length=1023"},
		"the model's context is 1024":         {"A.rollout.max_model_len=2000"},
		"fewer than data.train_batch_size=17": {"data.train_batch_size=17"},
		"data.val_files: there is no file":    {"data.val_files=missing.parquet"},
		"line 1: no reward is known":          {"data.val_files=" + questions(t, "riddles", 1)},
		"line 1: the row has no ground truth": {"data.val_files=" + untrue},
		"line 1: the prompt holds the id 299": {"data.val_files=" + rowsOf(t, "[299]")},
		"has no config.json":                  {"A.model.path=" + t.TempDir()},
		"is not a checkpoint": {"trainer.resume_mode=resume_path",
			"trainer.resume_from_path=" + t.TempDir()},
		"no token after the 9 of answer_start_tag": recipe{}.trees().with("A.rollout.tree_answer_start_tag=therefore"),
		"actor_rollout_ref.model.tokenizer_path":   {"A.model.tokenizer_path=other"},
	} {
		_, err := s.with(args...).open(t.Context(), Options{})
		if !errors.Is(err, ErrBadInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", args, err, want)
		}
	}
}

func TestATextGoesThroughTheChatTemplateUnlessTheKeySaysNo(t *testing.T) {
	model := testmodel.Write(t, testmodel.Spec{})
	write(t, filepath.Join(model, "chat_template.jinja"), "[{{ messages[0].content }}]")
	s := tiny(t).with("A.model.path="+model, "data.train_files="+rowsOf(t, `"a"`, `"b"`), "data.train_batch_size=1")
	for value, want := range map[string][]string{"null": {"[a]", "[b]"}, "false": {"a", "b"}, "true": {"[a]", "[b]"}} {
		s.with("data.apply_chat_template="+value).anew(t).wantPrompts(t, want...)
	}
}

func TestRowsOfOnesOwn(t *testing.T) {
	dir := t.TempDir()
	rows := write(t, filepath.Join(dir, "rows.jsonl"),
		`{"prompt": "a", "answer": "yes", "level": 3, "own": 1, "extra_info": {"own": 2}}`)
	function := write(t, filepath.Join(dir, "reward.py"), `
def compute_score(data_source, solution_str, ground_truth, extra_info):
    return 100 * (ground_truth == "yes") + 10 * extra_info["level"] + extra_info["own"]
`)
	s := tiny(t).with("data.train_files="+rows, "data.train_batch_size=1", "trainer.total_training_steps=1")
	own := s.with("custom_reward_function.path=" + function)
	contains(t, own.run(t), "answer", "data.ground_truth_key=answer")
	own.wantColumn(t, "critic/score/mean", 32)
	own = own.with("data.ground_truth_key=answer").anew(t)
	own.run(t)
	own.wantColumn(t, "critic/score/mean", 132)

	s.with("data.train_files="+questions(t, "", 1), `rewards.mix=["* = math"]`).anew(t).run(t)
}

func TestALongerContextThanTheModelsOwn(t *testing.T) {
	s := tiny(t).with("data.max_prompt_length=1100", "data.train_batch_size=1", "trainer.total_training_steps=1",
		"data.train_files="+rowsOf(t, `"`+strings.Repeat("a", 1050)+`"`), "A.actor.entropy_coeff=0.01")
	contains(t, fmt.Sprint(s.try(t.Context(), nil)), "do not fit a context of 1024")
	s = s.with("A.model.override_config.max_position_embeddings=2048")
	s.run(t)
	s.wantColumn(t, "training/rollout_probs_diff_max", 0)
	saved := readJSON[map[string]any](t, filepath.Join(exportIn(s.path(t, runfolder.Checkpoint(1))), "config.json"))
	if saved["max_position_embeddings"] != 2048.0 {
		t.Errorf("the checkpoint's context is %v", saved["max_position_embeddings"])
	}
}

func TestARunTakesAnotherTokenizerOrTemplate(t *testing.T) {
	other := testmodel.Write(t, testmodel.Spec{})
	write(t, filepath.Join(other, "chat_template.jinja"), "[{{ messages[0].content }}]")
	base := tiny(t).with("data.train_files="+rowsOf(t, `"a"`), "data.train_batch_size=1",
		"data.apply_chat_template=true", "A.actor.use_kl_loss=true")
	for want, key := range map[string]string{
		"[a]": "A.model.tokenizer_path=" + other, "<a>": "A.model.custom_chat_template='<{{ messages[0].content }}>'",
	} {
		s := base.with(key).anew(t)
		s.wantPrompts(t, want)
		s.run(t)
		base.with("A.model.path="+s.path(t, runfolder.Checkpoint(2))).anew(t).wantPrompts(t, want)
		s = s.with("A.model.lora_rank=2").anew(t)
		s.run(t)
		base.with("A.model.lora_adapter_path="+s.path(t, runfolder.Checkpoint(2))).anew(t).wantPrompts(t, want)
	}
}
