package trainer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"treepo/internal/data/dataset"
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

// A promptReader turns the files of a run into prompts.
type promptReader struct {
	data        *config.Data
	encoder     *dataset.Encoder
	context     int // most tokens in a prompt and its response
	scorer      *reward.Scorer
	rewardModel *rewardModel // or nil
}

func (c *collector) promptReader(context int) promptReader {
	d := &c.config.Data
	return promptReader{d, &dataset.Encoder{
		Tokenize: tokenizeWith(c.tokenizer), Templating: dataset.TemplatingOf(d.ApplyChatTemplate),
		Variables: d.ApplyChatTemplateKwargs,
		MaxLength: d.MaxPromptLength, DropOverlong: d.FilterOverlongPrompts, Truncation: d.Truncation,
		Notef: c.console.notef,
	}, context, c.scorer, c.roles.rewardModel}
}

// tokenizeWith gives the ids that a server's /tokenize would.
func tokenizeWith(tokenizer *text.Tokenizer) dataset.Tokenize {
	return func(_ context.Context, p dataset.Prompt, variables json.RawMessage) ([]int32, error) {
		switch {
		case p.IDs != nil:
			return p.IDs, sampling.CheckIDs("the prompt", p.IDs, tokenizer.Has)
		case p.Messages == nil:
			return tokenizer.Encode(p.Text, true), nil
		}
		messages, err := text.PlainMessages(p.Messages)
		if err != nil {
			return nil, err
		}
		rendered, err := tokenizer.ChatPrompt(messages, text.ChatOptions{
			AddGenerationPrompt: true, Variables: variables,
		})
		if err != nil {
			return nil, dataset.ChatError{Err: err}
		}
		return tokenizer.Encode(rendered, false), nil
	}
}

// tasks reads the files under a key, and keeps at most limit rows if that is above 0.
func (r promptReader) tasks(ctx context.Context, key string, files []string, limit int) ([]dataset.Task, error) {
	columns := dataset.Columns{Prompt: r.data.PromptKey, Source: r.data.RewardFnKey, Truth: r.data.GroundTruthKey}
	tasks, err := dataset.ReadTasks(files, columns, r.encoder.Notef)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	if limit > 0 && limit < len(tasks) {
		if r.data.Shuffle {
			shuffleSlice(stream(r.data.Seed, streamSubset), tasks)
		}
		tasks = tasks[:limit]
	}
	needsRule := r.rewardModel == nil || r.rewardModel.ruleWeight != 0
	for _, task := range tasks {
		err := r.scorer.Check(ctx, reward.Task(task.Truth))
		if err != nil && (needsRule || !errors.Is(err, reward.ErrUnknownSource)) {
			return nil, task.At(err)
		}
	}
	return tasks, nil
}

// read returns the prompts of the files under a key.
func (r promptReader) read(
	ctx context.Context, key string, files []string, limit, responseTokens int,
) (prompts []*prompt, err error) {
	defer func() {
		if err != nil && ctx.Err() == nil {
			err = badInput{err}
		}
	}()
	tasks, err := r.tasks(ctx, key, files, limit)
	if err != nil {
		return nil, err
	}
	encoded, err := r.encoder.Encode(ctx, key, dataset.PromptsOf(tasks))
	if err != nil {
		return nil, err
	}
	for i, task := range tasks {
		if encoded[i] == nil {
			continue
		}
		if n := len(encoded[i]); n > r.context-responseTokens {
			return nil, task.At(fmt.Errorf("the prompt's %d tokens and a response of %d do not fit a context of %d; "+
				"lower data.max_response_length",
				n, responseTokens, r.context))
		}
		p := &prompt{
			where: task.Where, ids: encoded[i], task: reward.Task(task.Truth),
			ruled: r.scorer.Name(task.DataSource) != "",
		}
		prompts = append(prompts, p)
		if r.rewardModel == nil || r.rewardModel.tokenizer == nil {
			continue
		}
		p.source = r.encoder.AsSent(task.Prompt)
		if _, err := r.rewardModel.encode(p, ""); err != nil {
			return nil, task.At(err)
		}
	}
	return prompts, nil
}

// hashOf tells one list of prompts from another, wherever their files lie.
func hashOf(prompts []*prompt) string {
	h := sha256.New()
	for _, p := range prompts {
		fmt.Fprintf(h, "%d %x %q %s\n", len(p.ids), sampling.RootKey(0, p.ids), p.task.DataSource, p.task.GroundTruth)
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}
