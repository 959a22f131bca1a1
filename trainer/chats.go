package trainer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"treepo/internal/data/dataset"
	"treepo/internal/sys/ordered"
	"treepo/internal/text"
	"treepo/internal/text/toolcall"
)

// readChats is [promptReader.read] for supervised training.
func (r promptReader) readChats(ctx context.Context, key string, files []string, limit int) ([]*prompt, error) {
	var rows []dataset.Prompt
	for _, path := range files {
		more, err := dataset.ReadPrompts(path, r.config.SFT.MessagesKey)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		rows = append(rows, more...)
	}
	rows = subset(r.data, rows, limit)
	var chats []*prompt
	err := ordered.Map(ctx, len(rows), 32, func(_ context.Context, i int) (*prompt, error) {
		p, err := r.readChat(rows[i])
		return p, rows[i].At(err)
	}, func(_ int, p *prompt) error {
		chats = append(chats, p)
		return nil
	})
	return chats, err
}

func (r promptReader) readChat(row dataset.Prompt) (*prompt, error) {
	sft, columns := &r.config.SFT, dataset.Record{JSON: row.Extra}
	if row.Messages == nil {
		return nil, errors.New("the row has no chat; give a list of messages, each with a role and content")
	}
	variables := map[string]any{}
	maps.Copy(variables, r.data.ApplyChatTemplateKwargs)
	if thinking := columns.Column(sft.EnableThinkingKey); thinking.Type != gjson.Null {
		variables["enable_thinking"] = thinking.Bool()
	}
	var o text.ChatOptions
	o.Variables, _ = json.Marshal(variables) // they came from YAML
	if tools := gjson.Parse(columns.Column(sft.ToolsKey).String()); tools.Raw != "" && tools.Raw != "[]" {
		o.Tools = []byte(tools.Raw)
		if _, err := toolcall.ParseTools(o.Tools); err != nil || !json.Valid(o.Tools) {
			return nil, fmt.Errorf("the column %s %w", sft.ToolsKey, cmp.Or(err, errors.New("is not JSON; correct it")))
		}
	}
	messages, err := text.PlainMessages(row.Messages)
	if err != nil {
		return nil, err
	}
	shown, err := r.folder.Tokenizer.Turns(messages, r.folder.EOS, o)
	if err != nil {
		return nil, err
	}
	if shown.Mismatch != "" && !sft.IgnoreInputIDsMismatch {
		return nil, errors.New(shown.Mismatch + "; set data.ignore_input_ids_mismatch=true to learn it turn by turn")
	}
	parts, err := fit(shown.Parts, min(sft.MaxLength, r.context), r.data.Truncation)
	if err != nil {
		return nil, err
	}
	return &prompt{where: row.Where, ids: parts[0], turns: parts[1:]}, nil
}

// fit cuts a chat's parts to so many tokens. They still start with a prompt, and take turns.
func fit(parts [][]int32, most int, side string) (kept [][]int32, err error) {
	length := len(slices.Concat(parts...))
	from := 0
	switch {
	case length > most && side == "error":
		return nil, fmt.Errorf("the chat has %d tokens, over data.max_length or the model's context of %d; "+
			"raise that, or set data.truncation to left or right", length, most)
	case length > most && side == "left":
		from = length - most
	}
	at := 0
	for i, part := range parts {
		for _, id := range part {
			learnt := i%2 == 1 && at > from // nothing predicts the first token
			if at >= from && at < from+most {
				if kept == nil || learnt != (len(kept)%2 == 0) {
					kept = append(kept, nil)
				}
				kept[len(kept)-1] = append(kept[len(kept)-1], id)
			}
			at++
		}
	}
	if len(kept) < 2 {
		return nil, fmt.Errorf("cut to %d tokens, the chat has no turn of the assistant left; raise data.max_length",
			most)
	}
	return kept, nil
}
