package dataset

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"treepo/internal/testing/testmodel"
	"treepo/internal/text"
)

// encoderFor returns an encoder for the test model. Its chat template is the given one, or ChatML, or "none".
func encoderFor(t *testing.T, template string, apply *bool) (*Encoder, *text.Tokenizer) {
	t.Helper()
	dir := testmodel.Write(t, testmodel.Spec{})
	var err error
	if template == "none" {
		_ = os.Remove(filepath.Join(dir, "chat_template.jinja"))
		err = os.WriteFile(filepath.Join(dir, "tokenizer_config.json"), []byte("{}"), 0o600)
	} else if template != "" {
		err = os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o600)
	}
	tokenizer, errLoad := text.Load(dir)
	if err != nil || errLoad != nil {
		t.Fatal(err, errLoad)
	}
	return &Encoder{
		ApplyTemplate: apply, Notef: t.Errorf,
		Decode: func(_ context.Context, ids []int32) (string, error) { return tokenizer.Decode(ids, false), nil },
		Tokenize: func(_ context.Context, p Prompt, _ json.RawMessage) ([]int32, error) {
			if p.Messages == nil { // with a BOS, as Llama's tokenizer adds one
				return append([]int32{testmodel.EndOfText}, tokenizer.Encode(p.Text, false)...), nil
			}
			ids, err := tokenizer.EncodeChat(p.Messages, text.ChatOptions{AddGenerationPrompt: true})
			if err != nil {
				return nil, ChatError{err}
			}
			return ids, nil
		},
	}, tokenizer
}

func TestATextGetsTheChatTemplateOnce(t *testing.T) {
	const (
		bos      = "<|endoftext|>"
		template = bos + "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}<|im_start|>"
		rendered = "<|im_start|>Q<|im_end|><|im_start|>"
	)
	for _, c := range []struct {
		template   string
		apply      *bool
		text, want string
	}{
		{template, nil, "Q", bos + rendered},
		{template, new(true), "Q", bos + rendered},
		{template, new(false), "Q", bos + "Q"},
		{template, nil, rendered, bos + rendered},
		{template, new(true), bos + rendered + "Let me", bos + rendered + "Let me"},
		{template, nil, "a<|im_end|>b", bos + "<|im_start|>a<|im_end|>b<|im_end|><|im_start|>"},
		{template, nil, "User: Q <think>", bos + "User: Q <think>"},
		{"none", nil, "Q", bos + "Q"},
		{"none", new(true), "Q", "error: data.apply_chat_template=false"},
		{"{% if %}", nil, "Q", "error: cannot be parsed"},
	} {
		e, tokenizer := encoderFor(t, c.template, c.apply)
		ids, err := e.Encode(t.Context(), "the data", []Prompt{{Text: c.text}})
		if cause, fails := strings.CutPrefix(c.want, "error: "); fails || err != nil {
			if !fails || err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%+v: got the error %v", c, err)
			}
		} else if got := tokenizer.Decode(ids[0], false); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestANullThatPadsATableIsAbsent(t *testing.T) {
	rows := []json.RawMessage{
		[]byte(`{"chat":[{"role":"assistant","tool_calls":[{"arguments":{"text":"a"}}]}],` +
			`"fns":[{"text":{"type":"string"}}]}`),
		[]byte(`{"chat":[{"role":"assistant","tool_calls":[{"arguments":{"time":3}}]}],` +
			`"fns":[{"time":{"minimum":0}}]}`),
	}
	path := filepath.Join(t.TempDir(), "chats.parquet")
	if err := WriteParquet(path, rows); err != nil {
		t.Fatal(err)
	}
	chats, err := ReadChats(path, "chat", "fns")
	if err != nil {
		t.Fatal(err)
	}
	for i, p := range chats {
		if got := `{"chat":` + string(p.Messages) + "," + string(p.Extra[1:]); got != string(rows[i]) {
			t.Errorf("got %s, want %s", got, rows[i])
		}
	}
}

func TestANamedTruthMayBeNullAndAMissingColumnNamesItsKey(t *testing.T) {
	path := writeFile(t, "a.jsonl", `{"ask": "Q", "answer": null}`)
	tasks, err := ReadTasks([]string{path}, Columns{Prompt: "ask", Truth: "answer"}, t.Errorf)
	if err != nil || string(tasks[0].GroundTruth) != "null" {
		t.Errorf("got %+v, %v", tasks, err)
	}
	_, noTruth := ReadTasks([]string{path}, Columns{Prompt: "ask", Truth: "gold"}, t.Errorf)
	_, noPrompt := ReadPrompts(path, "prompt")
	_, noChat := ReadChats(path, "messages")
	for key, err := range map[string]error{
		"data.ground_truth_key": noTruth, "data.prompt_key": noPrompt, "data.messages_key": noChat,
	} {
		if err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("got %v, want an error that names %s", err, key)
		}
	}
}
