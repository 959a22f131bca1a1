package trainer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tidwall/gjson"

	"treepo/internal/data/dataset"
	"treepo/internal/sys/ordered"
	"treepo/internal/text"
	"treepo/internal/text/toolcall"
	"treepo/internal/train/learner"
)

// A demonstration is a chain of nodes: turns to learn, and between them what the model is only shown.
func demonstration(prompt []int32, parts [][]int32) learner.Tree {
	t := learner.Tree{Prompt: prompt}
	for i, part := range parts {
		t.Nodes = append(t.Nodes, learner.Node{Parent: i - 1, Tokens: part})
	}
	return t
}

// crossEntropy returns the loss that is the mean over the demonstrations' own tokens. It adds that to sum as it goes.
func crossEntropy(trees []learner.Tree, sum *float64) learner.Loss {
	tokens := 0.0
	for _, t := range trees {
		for i := 0; i < len(t.Nodes); i += 2 {
			tokens += float64(len(t.Nodes[i].Tokens))
		}
	}
	return func(token learner.Token) (dLogprob, dEntropy float64) {
		if token.Node%2 != 0 {
			return 0, 0
		}
		*sum -= float64(token.Logprob) / tokens
		return -1 / tokens, 0
	}
}

func demonstrations(chats []*prompt) []learner.Tree {
	trees := make([]learner.Tree, len(chats))
	for i, p := range chats {
		trees[i] = demonstration(p.ids, p.turns)
	}
	return trees
}

// supervisedStep is [Trainer.step] on given chats.
func (t *Trainer) supervisedStep(ctx context.Context) error {
	if ctx.Err() != nil {
		return t.checkpointer.stop(ctx, t.state, ctx.Err())
	}
	ctx = context.WithoutCancel(ctx)
	m, next := metrics{}, t.state
	next.Step++
	stopClock := m.time("step")
	if err := t.roles.imitate(ctx, demonstrations(t.collector.loader.next(&next)), next.Step, m); err != nil {
		return err
	}
	t.state = next
	stopClock()
	m["training/global_step"], m["training/epoch"] = float64(next.Step), float64(next.Epoch)
	return t.validateAndSave(ctx, m)
}

func (r *roles) imitate(ctx context.Context, trees []learner.Tree, step int, m metrics) (err error) {
	actor := &r.config.ActorRolloutRef.Actor
	o := r.newOptimizer("train", actor.Optim, actor.GradClip, step, step-1)
	u, err := r.actor.BeginUpdate(ctx)
	if err != nil {
		return err
	}
	defer u.Release(&err)
	loss := 0.0
	if err := u.Backward(trees, 1, crossEntropy(trees, &loss)); err != nil {
		return err
	}
	if math.IsNaN(loss) {
		return fmt.Errorf("step %d: the weights have diverged, and are not saved; lower optim.lr", step)
	}
	defer o.report(m)
	return o.step(u, metrics{"train/loss": loss, "perf/trained_tokens": float64(learner.Tokens(trees))})
}

func (c *collector) measureLoss(ctx context.Context, m metrics) error {
	trees, sum := demonstrations(c.val), 0.0
	loss := crossEntropy(trees, &sum)
	err := c.roles.actor.Score(ctx, trees, 1, func(token learner.Token) { loss(token) })
	m["val/loss"] = sum
	return err
}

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
	if thinking := columns.Column(sft.EnableThinkingKey); thinking.Exists() {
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
	parts, whole, err := r.folder.Tokenizer.Turns(messages, r.folder.EOS, o)
	if err != nil {
		return nil, err
	}
	if !whole && !sft.IgnoreInputIDsMismatch {
		return nil, errors.New("turn by turn the chat has other ids than as a whole, as when a template drops " +
			"earlier reasoning; set data.ignore_input_ids_mismatch=true to learn it turn by turn")
	}
	parts, err = fit(parts, min(sft.MaxLength, r.context), r.data.Truncation)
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
