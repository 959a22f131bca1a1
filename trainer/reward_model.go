package trainer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"treepo/internal/text"
	"treepo/internal/train/learner"
	"treepo/internal/train/report"
	"treepo/trainer/reward"
)

// A rewardModel is a reward model: a classifier whose one output, at the last token, scores a response.
type rewardModel struct {
	model      *learner.Learner
	spec       *roleSpec
	ruleWeight float64
	warned     bool // of a response that it cut

	readsText         bool
	tokenizer, actors *text.Tokenizer // nil unless it reads text
}

// computeRMScores adds the reward model's scores, if the run has one.
func (r *roles) computeRMScores(ctx context.Context, b batch, m metrics) error {
	if r.rewardModel == nil {
		return nil
	}
	return r.rewardModel.score(ctx, b, m, r.console)
}

func (rm *rewardModel) score(ctx context.Context, b batch, m metrics, out *report.Console) error {
	limit := rm.spec.Options.LongestPath
	var sequences [][]int32
	for _, g := range b {
		for _, r := range g.trajectories {
			ids := slices.Concat(g.prompt.ids, r.TokenIDs)
			if rm.readsText {
				var err error
				ids, err = rm.encode(g.prompt, r.Text)
				if err != nil {
					return fmt.Errorf("%s: %w", g.prompt.where, err)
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
	}
	scores, err := rm.model.Classify(ctx, sequences)
	if err != nil {
		return err
	}
	for _, g := range b {
		for i := range g.trajectories {
			r, score := &g.trajectories[i], float64(scores[0])
			scores = scores[1:]
			if math.IsNaN(score) || math.IsInf(score, 0) {
				return fmt.Errorf("%s: the reward model gives %v; check the weights in reward_model.model.path",
					g.prompt.where, score)
			}
			if r.result.Lost {
				continue
			}
			for t := range r.early {
				r.early[t] *= rm.ruleWeight
			}
			r.score = score + float64(rm.ruleWeight*r.result.Score)
			if !g.prompt.ruled {
				r.result = reward.Result{Score: score, Acc: score, AccIsScore: true, NoAnswers: true}
			}
		}
	}
	return nil
}

// encode returns a chat with the response as the assistant's turn. After a text, the response simply follows.
func (rm *rewardModel) encode(p *prompt, response string) (ids []int32, err error) {
	if p.source.Messages == nil {
		ids = rm.tokenizer.Encode(p.source.Text+rm.actors.Decode(p.source.IDs, true)+response, true)
	} else {
		var chat []any
		var messages []json.RawMessage
		if err := json.Unmarshal(p.source.Messages, &messages); err != nil {
			return nil, err
		}
		for _, message := range messages {
			chat = append(chat, message)
		}
		// it is all JSON
		whole, _ := json.Marshal(append(chat, map[string]string{"role": "assistant", "content": response}))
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
