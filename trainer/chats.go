package trainer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/data/dataset"
	"treepo/internal/rollout"
	"treepo/internal/rollout/setup"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/ordered"
	"treepo/internal/text"
	"treepo/internal/text/toolcall"
)

// variablesColumn holds a row's own variables of the chat template, as in TRL's data.
const variablesColumn = "chat_template_kwargs"

// A chatReader reads the demonstrations of supervised training.
type chatReader struct{ *setup.Reader }

func (r chatReader) read(ctx context.Context, key string, files []string, limit int) ([]*rollout.Prompt, error) {
	var rows []dataset.Prompt
	for _, path := range files {
		more, err := dataset.ReadChats(path, r.Config.SFT.MessagesKey, r.Config.SFT.ToolsKey, variablesColumn)
		if err != nil {
			return nil, badinput.Errorf("%s: %w", key, err)
		}
		rows = append(rows, more...)
	}
	rows = setup.Subset(&r.Config.Data, rows, limit)
	var chats []*rollout.Prompt
	err := ordered.Map(ctx, len(rows), 32, func(_ context.Context, i int) (*rollout.Prompt, error) {
		p, err := r.readChat(rows[i])
		return p, badinput.Mark(rows[i].At(err))
	}, func(_ int, p *rollout.Prompt) error {
		chats = append(chats, p)
		return nil
	})
	return chats, err
}

func (r chatReader) readChat(row dataset.Prompt) (*rollout.Prompt, error) {
	sft := &r.Config.SFT
	if row.Messages == nil {
		return nil, errors.New("the row has no chat; give a list of messages, each with a role and content")
	}
	o, err := r.chatOptions(dataset.Record{JSON: row.Extra})
	if err != nil {
		return nil, err
	}
	messages, err := text.PlainMessages(row.Messages)
	if err != nil {
		return nil, err
	}
	shown, err := r.Folder.Tokenizer.Turns(messages, r.Folder.EOS, o)
	if err != nil {
		return nil, err
	}
	if shown.Mismatch != "" && !sft.IgnoreInputIDsMismatch {
		return nil, errors.New(shown.Mismatch + "; set data.ignore_input_ids_mismatch=true to learn it turn by turn")
	}
	parts, err := weigh(shown.Parts, messages)
	if err != nil {
		return nil, err
	}
	parts, err = fit(parts, min(sft.MaxLength, r.Context), r.Config.Data.Truncation)
	if err != nil {
		return nil, err
	}
	return &rollout.Prompt{Where: row.Where, IDs: parts[0], Demonstration: parts[1:]}, nil
}

// chatOptions reads the columns of a row that reach the chat template. A null or an empty cell is an absent one.
func (r chatReader) chatOptions(row dataset.Record) (o text.ChatOptions, err error) {
	sft := &r.Config.SFT
	cell := func(name string) (string, bool) { // a table may hold JSON as text
		value := strings.TrimSpace(row.Column(name).String())
		return value, value != "" && value != "null" && value != "[]"
	}
	variables := map[string]any{}
	maps.Copy(variables, r.Config.Data.ApplyChatTemplateKwargs)
	if own, given := cell(variablesColumn); given {
		var fields map[string]json.RawMessage
		if json.Unmarshal([]byte(own), &fields) != nil {
			return o, fmt.Errorf("the column %s is not a JSON object; correct it", variablesColumn)
		}
		for name, value := range fields {
			variables[name] = value
		}
	}
	if thinking, given := cell(sft.EnableThinkingKey); given {
		variables["enable_thinking"], err = strconv.ParseBool(strings.TrimSuffix(thinking, ".0"))
		if err != nil {
			return o, fmt.Errorf("the column %s is %.40q; use true, false or null", sft.EnableThinkingKey, thinking)
		}
	}
	o.Variables, _ = json.Marshal(variables) // they came from YAML and JSON
	if tools, given := cell(sft.ToolsKey); given {
		o.Tools = []byte(tools)
		if _, err := toolcall.ParseTools(o.Tools); err != nil || !json.Valid(o.Tools) {
			return o, fmt.Errorf("the column %s %w", sft.ToolsKey, cmp.Or(err, errors.New("is not JSON; correct it")))
		}
	}
	return o, nil
}

// weigh masks out of the loss each assistant turn that has "weight": 0, as in OpenAI's fine-tuning files.
func weigh(parts [][]int32, messages []byte) (kept [][]int32, err error) {
	var shown []int32
	for i, turn := range gjson.GetBytes(messages, `#(role=="assistant")#`).Array() {
		shown = append(shown, parts[2*i]...)
		switch weight := turn.Get("weight"); {
		case !weight.Exists() || weight.Num == 1:
			kept, shown = append(kept, shown, parts[2*i+1]), nil
		case weight.Type == gjson.Number && weight.Num == 0:
			shown = append(shown, parts[2*i+1]...)
		default:
			return nil, fmt.Errorf("a turn has the weight %.40s; use 1 to learn it, or 0 to leave it out", weight.Raw)
		}
	}
	if kept == nil {
		return nil, errors.New("every turn of the assistant has the weight 0, so there is nothing to learn; " +
			"remove the row")
	}
	return kept, nil
}

// fit truncates a chat to most tokens. Its parts still alternate between context and turns to learn, context first.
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
