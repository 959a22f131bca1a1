package trainer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"treepo/internal/rollout"
	"treepo/internal/text"
	"treepo/internal/train/learner"
	"treepo/internal/train/report"
)

// A rewardModel is a classifier whose one output, at the last token, scores a response.
type rewardModel struct {
	model  *learner.Learner
	spec   *roleSpec
	warned bool // it has warned of a response that it truncated

	readsText         bool
	tokenizer, actors *text.Tokenizer // nil unless it reads text
}

func (rm *rewardModel) score(
	ctx context.Context, responses []rollout.ResponseOf, m metrics, out *report.Console,
) (_ []float64, err error) {
	limit := rm.spec.Options.LongestPath
	var sequences [][]int32
	for _, r := range responses {
		ids := slices.Concat(r.PromptIDs(), r.Trajectory(r.Index).TokenIDs)
		if rm.readsText {
			ids, err = rm.encode(r.Prompt, r.Trajectory(r.Index).Text)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", r.Prompt.Where, err)
			}
		}
		m["reward_model/truncated"] += oneIf(len(ids) > limit)
		if len(ids) > limit && !rm.warned {
			rm.warned = true
			out.Notef("warning: the reward model reads only the first %d of a response's %d tokens; "+
				"raise reward_model.max_length, if its context allows", limit, len(ids))
		}
		sequences = append(sequences, ids[:min(len(ids), limit)])
	}
	outputs, err := rm.model.Classify(ctx, sequences)
	scores := make([]float64, len(outputs))
	for i, output := range outputs {
		scores[i] = float64(output)
	}
	return scores, err
}

// encode returns a chat with the response as the assistant's turn. After a text, the response simply follows.
func (rm *rewardModel) encode(p *rollout.Prompt, response string) (ids []int32, err error) {
	if p.Source.Messages == nil {
		ids = rm.tokenizer.Encode(p.Source.Text+rm.actors.Decode(p.Source.IDs, true)+response, true)
	} else {
		var messages []json.RawMessage
		if err := json.Unmarshal(p.Source.Messages, &messages); err != nil {
			return nil, err
		}
		turn, _ := json.Marshal(map[string]string{"role": "assistant", "content": response}) // only strings
		whole, _ := json.Marshal(append(messages, turn))                                     // it is all JSON
		ids, err = rm.tokenizer.EncodeChat(whole, text.ChatOptions{})
		if err != nil {
			return nil, fmt.Errorf("the reward model's chat template: %w", err)
		}
	}
	if len(ids) == 0 {
		return nil, errors.New("the reward model's tokenizer finds no token in the prompt; give it some text")
	}
	return ids, nil
}
