package trainer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"treepo/internal/dataset"
	"treepo/internal/text"
	"treepo/sampling"
	"treepo/trainer/config"
	"treepo/trainer/reward"
)

// A prompt is a row that is ready to be sampled and scored.
type prompt struct {
	where  string
	ids    []int32
	task   reward.Task
	ruled  bool           // a rule scores it. If not, a reward model does
	source dataset.Prompt // kept only for a reward model that reads text
}

// readTasks reads the files under a key, and keeps at most limit rows if that is above 0.
func readTasks(c *config.Data, key string, files []string, limit int) ([]dataset.Task, error) {
	tasks, err := dataset.ReadTasks(files, dataset.Columns{Prompt: c.PromptKey, Source: c.RewardFnKey})
	if err != nil {
		return nil, badInputf("%s: %w", key, err)
	}
	if limit > 0 && limit < len(tasks) {
		if c.Shuffle {
			shuffleSlice(stream(c.Seed, streamSubset), tasks)
		}
		tasks = tasks[:limit]
	}
	return tasks, nil
}

// An encoder turns rows into prompts.
type encoder struct {
	*config.Data
	tokenizer *text.Tokenizer
	context   int // most tokens in a prompt and its response
	scorer    *reward.Scorer
	judge     *judge // or nil
	notef     func(format string, args ...any)
}

// read returns the prompts of the files under a key, and says what the rule for overlong ones did to them.
func (e encoder) read(ctx context.Context, key string, files []string, limit, responseTokens int) ([]*prompt, error) {
	tasks, err := readTasks(e.Data, key, files, limit)
	if err != nil {
		return nil, err
	}
	for _, task := range tasks {
		err := e.scorer.Check(ctx, reward.Task(task.Truth))
		if needsRule := e.judge == nil || e.judge.ruleWeight != 0; err != nil && (needsRule || !errors.Is(err, reward.ErrUnknownSource)) {
			return nil, badInputf("%s: %w", task.Where, err)
		}
	}
	var prompts []*prompt
	overlong := 0
	for _, task := range tasks {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		ids, err := e.encode(task.Prompt)
		if err == nil && len(ids) > e.MaxPromptLength {
			if overlong++; e.FilterOverlongPrompts {
				continue
			}
			ids, err = e.truncate(ids)
		}
		if err == nil && len(ids) > e.context-responseTokens {
			err = fmt.Errorf("the prompt's %d tokens and a response of %d do not fit a context of %d; lower data.max_response_length",
				len(ids), responseTokens, e.context)
		}
		if err != nil {
			return nil, badInputf("%s: %w", task.Where, err)
		}
		p := &prompt{where: task.Where, ids: slices.Clone(ids), task: reward.Task(task.Truth), ruled: e.scorer.Name(task.DataSource) != ""}
		if prompts = append(prompts, p); e.judge != nil && e.judge.tokenizer != nil {
			p.source = task.Prompt
			if _, err := e.judge.encode(p, ""); err != nil {
				return nil, badInputf("%s: %w", task.Where, err)
			}
		}
	}
	switch {
	case overlong == 0:
	case len(prompts) == 0:
		return nil, badInputf("%s: every prompt is over data.max_prompt_length=%d; raise it", key, e.MaxPromptLength)
	case e.FilterOverlongPrompts:
		e.notef("%s: dropped %d of %d prompts, for being over %d tokens", key, overlong, len(tasks), e.MaxPromptLength)
	default:
		e.notef("%s: cut %d of %d prompts to %d tokens", key, overlong, len(tasks), e.MaxPromptLength)
	}
	return prompts, nil
}

func (e encoder) encode(p dataset.Prompt) (ids []int32, err error) {
	switch {
	case p.IDs != nil:
		ids, err = p.IDs, sampling.CheckIDs("the prompt", p.IDs, e.tokenizer.Has)
	case p.Messages != nil:
		ids, err = e.encodeChat(p.Messages)
	default:
		ids = e.tokenizer.Encode(p.Text, true)
	}
	if err == nil && len(ids) == 0 {
		err = errors.New("the prompt has no tokens; give it some text")
	}
	return ids, err
}

func (e encoder) encodeChat(messages []byte) (ids []int32, err error) {
	o := text.ChatOptions{AddGenerationPrompt: true}
	if len(e.ApplyChatTemplateKwargs) > 0 {
		if o.Variables, err = json.Marshal(e.ApplyChatTemplateKwargs); err != nil {
			return nil, fmt.Errorf("data.apply_chat_template_kwargs: %w", err)
		}
	}
	rendered, err := e.tokenizer.Chat(messages, o)
	return e.tokenizer.Encode(rendered, false), err
}

func (e encoder) truncate(ids []int32) ([]int32, error) {
	n := e.MaxPromptLength
	switch e.Truncation {
	case "left":
		return ids[len(ids)-n:], nil
	case "right":
		return ids[:n], nil
	case "middle":
		return slices.Concat(ids[:n/2], ids[len(ids)-(n-n/2):]), nil
	}
	return nil, fmt.Errorf("the prompt has %d tokens, over data.max_prompt_length=%d; raise it, or set data.filter_overlong_prompts=true or data.truncation", len(ids), n)
}

// hashOf tells one list of prompts from another, wherever their files lie.
func hashOf(prompts []*prompt) string {
	h := sha256.New()
	for _, p := range prompts {
		fmt.Fprintf(h, "%d %x %q %s\n", len(p.ids), sampling.RootKey(0, p.ids), p.task.DataSource, p.task.GroundTruth)
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}
