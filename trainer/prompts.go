package trainer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"treepo/internal/data/dataset"
	"treepo/internal/model/runner"
	"treepo/internal/sys/badinput"
	"treepo/internal/text"
	"treepo/sampling"
	"treepo/trainer/agent"
	"treepo/trainer/config"
	"treepo/trainer/reward"
)

// A prompt is a row that is ready to be sampled and scored.
type prompt struct {
	where  string
	ids    []int32
	task   reward.Task
	ruled  bool           // a rule scores it. If not, a reward model does
	source dataset.Prompt // kept only for tools, an agent's function, or a reward model that reads text
	tools  []agent.Tool   // nil for a single turn
	turns  [][]int32      // under supervised training, the rest of the chat; see [demonstration]
}

// A promptReader turns the files of a run into prompts.
type promptReader struct {
	data        *config.Data
	encoder     *dataset.Encoder
	context     int // most tokens in a prompt and its response
	scorer      *reward.Scorer
	rewardModel *rewardModel // or nil
	config      *config.Config
	folder      *runner.Folder
	tools       *toolbox
}

func (c *collector) promptReader(maxTokens int) promptReader {
	d := &c.config.Data
	return promptReader{d, &dataset.Encoder{
		Tokenize: tokenizeWith(c.folder.Tokenizer), Templating: dataset.TemplatingOf(d.ApplyChatTemplate),
		Decode: func(_ context.Context, ids []int32) (string, error) {
			return c.folder.Tokenizer.Decode(ids, false), nil
		},
		Variables: d.ApplyChatTemplateKwargs,
		MaxLength: d.MaxPromptLength, DropOverlong: d.FilterOverlongPrompts, Truncation: d.Truncation,
		Notef: c.console.Notef,
	}, maxTokens, c.scorer, c.roles.rewardModel, c.config, c.folder, &c.tools}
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
		ids, err := tokenizer.EncodeChat(messages, text.ChatOptions{
			AddGenerationPrompt: true, Variables: variables, Tools: p.Tools,
		})
		if err != nil {
			return nil, dataset.ChatError{Err: err}
		}
		return ids, nil
	}
}

// subset keeps at most limit rows, if that is above 0.
func subset[T any](data *config.Data, rows []T, limit int) []T {
	if limit <= 0 || limit >= len(rows) {
		return rows
	}
	if data.Shuffle {
		shuffleSlice(stream(data.Seed, streamSubset), rows)
	}
	return rows[:limit]
}

// tasks reads the files under a key.
func (r promptReader) tasks(ctx context.Context, key string, files []string, limit int) ([]dataset.Task, error) {
	columns := dataset.Columns{Prompt: r.data.PromptKey, Source: r.data.RewardFnKey, Truth: r.data.GroundTruthKey}
	tasks, err := dataset.ReadTasks(files, columns, r.encoder.Notef)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	tasks = subset(r.data, tasks, limit)
	needsRule := r.rewardModel == nil || r.rewardModel.ruleWeight != 0
	if d := r.config.Distillation; d.Enabled && !d.UseTaskRewards || r.config.UsesAgentFunction() {
		needsRule = false
	}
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
			err = badinput.Mark(err)
		}
	}()
	if r.config.SFT.Enable {
		return r.readChats(ctx, key, files, limit)
	}
	tasks, err := r.tasks(ctx, key, files, limit)
	if err != nil {
		return nil, err
	}
	tools := make([][]agent.Tool, len(tasks))
	for i := range tasks {
		tools[i], err = r.tools.of(ctx, tasks[i])
		if err != nil {
			return nil, err
		}
		if tools[i] != nil {
			tasks[i].Tools = agent.Schemas(tools[i])
		}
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
			ruled: r.scorer.Name(task.DataSource) != "", tools: tools[i],
		}
		if r.config.UsesAgentFunction() {
			p.source = task.Prompt
		} else if p.tools != nil {
			p.source = r.encoder.AsSent(task.Prompt)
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
		for _, turn := range p.turns {
			fmt.Fprintf(h, "%x\n", sampling.RootKey(0, turn))
		}
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}
