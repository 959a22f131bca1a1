// Package episode records the calls that an agent makes to a model, and joins them into a tree of tokens.
// It knows no HTTP, and samples nothing itself.
package episode

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"treepo/engine"
	"treepo/internal/text/toolcall"
	"treepo/sampling"
	"treepo/tree"
)

// Options say how an episode samples.
type Options struct {
	Seed int64
	// Sampling, if set, replaces the temperature, filters and penalties that the agent asks for. Its stops are added
	// to the agent's, and its StructuredOutputs constrain each call that brings no constraint of its own.
	Sampling *sampling.Params
	// MaxTokens bounds a call's prompt and response together. 0 leaves that to the model's context.
	MaxTokens int
	// SumPiSquared records each token's sum of squared probabilities, for the optimal token baseline.
	SumPiSquared bool
	// Sample, if set, draws each call's response in place of the server's engine, which then only tokenizes.
	// It gets a request for a plain tree of one answer, with the seed in Resume, and must be safe for concurrent use.
	Sample func(context.Context, engine.RolloutRequest) (engine.Rollout, error)
}

// An Episode is safe for concurrent use.
type Episode struct {
	Options
	expires time.Time
	reward  atomic.Pointer[float64]
	bytes   atomic.Int64 // roughly the memory that its calls hold

	mu        sync.Mutex
	calls     []*Call
	byHistory map[History]*Call    // by the history that ends with the call's reply
	asked     map[sampling.Key]int // how often each prompt has been sent
	begun     int                  // calls, finished or not
	tokens    int                  // in the prompts of those calls
}

const (
	maxCalls  = 1 << 10 // in an episode
	maxTokens = 1 << 22 // in the prompts of an episode's calls, which bounds the size of its trajectories
	callBytes = 512     // a call's memory besides its lists
)

// A Call is a prompt, and what the model wrote after it.
type Call struct {
	Parent     *Call                       // whose prompt and response begin this prompt; or nil
	Added      []int32                     // the rest of the prompt
	Constraint *sampling.StructuredOutputs // the grammar that it sampled under; only with [Options.Sampling]

	Response          []int32
	Logprobs, Entropy []float32
	SumPiSquared      []float32 // only under [Options.SumPiSquared]
	Content           string
	End               tree.FinishReason
	WeightVersion     int64

	key sampling.Key // sorts the calls in an order that does not depend on timing
}

// PromptLength counts the tokens of the whole prompt.
func (c *Call) PromptLength() int {
	length := len(c.Added)
	for p := c.Parent; p != nil; p = p.Parent {
		length += len(p.Added) + len(p.Response)
	}
	return length
}

// TokenIDs returns a new list of the whole prompt, followed by the response if there is one yet.
func (c *Call) TokenIDs() []int32 {
	ids := make([]int32, 0, c.PromptLength()+len(c.Response))
	for _, link := range c.Chain() {
		ids = append(append(ids, link.Added...), link.Response...)
	}
	return ids
}

// A History is a hash of some messages, and of the tools and variables that they are rendered with.
type History [sha256.Size]byte

// withMessage adds a message that the model did not write. Every field counts, except its tool_call_id.
func (h History) withMessage(message gjson.Result) History {
	fields, _ := message.Value().(map[string]any) // a message is an object
	delete(fields, "tool_call_id")
	text, _ := json.Marshal([]any{h[:], fields})
	return sha256.Sum256(text)
}

// withReply adds a reply of the model. It leaves out what agents change when they send a reply back: white space
// around the content and inside the arguments, the reasoning, and the ids of the tool calls.
func (h History) withReply(m toolcall.Message) History {
	parts := []any{h[:], strings.TrimSpace(m.Content)}
	for _, call := range m.Calls {
		var arguments any = call.Arguments
		_ = json.Unmarshal([]byte(call.Arguments), &arguments) // what is not JSON stays text
		parts = append(parts, call.Name, arguments)
	}
	text, _ := json.Marshal(parts)
	return sha256.Sum256(text)
}

// Find returns the history of a chat, the latest call whose reply is in it, the messages up to that reply, and
// those after it. context is all else that the prompt depends on. The call is nil if there is none.
func (e *Episode) Find(context string, messages []byte) (h History, parent *Call, before, after []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	h = sha256.Sum256([]byte(context))
	all, from := gjson.ParseBytes(messages).Array(), 0
	for i, message := range all {
		m := toolcall.Message{Content: message.Get("content").Str}
		for _, call := range message.Get("tool_calls.#.function").Array() {
			m.Calls = append(m.Calls, toolcall.Call{
				Name: call.Get("name").Str, Arguments: call.Get("arguments").String(),
			})
		}
		asReply := h.withReply(m)
		call := e.byHistory[asReply]
		if call == nil || message.Get("role").Str != "assistant" {
			h = h.withMessage(message)
			continue
		}
		h = asReply
		if i+1 < len(all) {
			parent, from = call, i+1
		}
	}
	return h, parent, joinMessages(all[:from]), joinMessages(all[from:])
}

func joinMessages(messages []gjson.Result) []byte {
	texts := make([]string, len(messages))
	for i, message := range messages {
		texts[i] = message.Raw
	}
	return []byte("[" + strings.Join(texts, ",") + "]")
}

// Record adds a call that has ended. h is the history of its prompt, and reply what the agent was sent.
func (e *Episode) Record(c *Call, h History, reply toolcall.Message) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.calls = append(e.calls, c)
	e.byHistory[h.withReply(reply)] = c
	e.bytes.Add(int64(4*(cap(c.Response)+cap(c.Logprobs)+cap(c.Entropy)+cap(c.SumPiSquared)) + len(c.Content)))
}

func (c *Call) promptBytes() int { return callBytes + 4*cap(c.Added) }

// SetReward stores the reward that the agent has posted.
func (e *Episode) SetReward(reward float64) { e.reward.Store(&reward) }

// Reward returns what [Episode.SetReward] was given, or nil.
func (e *Episode) Reward() *float64 { return e.reward.Load() }

// Leaves returns the calls that no other continues, the longest last. Each ends a trajectory.
func (e *Episode) Leaves() []*Call {
	e.mu.Lock()
	defer e.mu.Unlock()
	continued := map[*Call]bool{}
	for _, c := range e.calls {
		continued[c.Parent] = true
	}
	leaves := slices.DeleteFunc(slices.Clone(e.calls), func(c *Call) bool { return continued[c] })
	slices.SortFunc(leaves, func(a, b *Call) int {
		return cmp.Or(cmp.Compare(a.PromptLength(), b.PromptLength()), cmp.Compare(a.key, b.key))
	})
	return leaves
}

// Chain returns the calls that lead to c, from the first, and c itself.
func (c *Call) Chain() (chain []*Call) {
	for ; c != nil; c = c.Parent {
		chain = append(chain, c)
	}
	slices.Reverse(chain)
	return chain
}

// Tree joins the trajectories that end in some calls. Its prompt is the common prefix of their first
// prompts. Every other token that the model did not sample has the mask 0. spell gives the text of each id.
func Tree(leaves []*Call, spell func([]int32) []string) (prompt []int32, t tree.Tree, err error) {
	for i, leaf := range leaves {
		first, common := leaf.Chain()[0].Added, 0
		for common < len(first) && (i == 0 || common < len(prompt) && prompt[common] == first[common]) {
			common++
		}
		prompt = first[:common:common]
	}
	if len(leaves) > 0 && len(prompt) == 0 {
		return nil, t, errors.New("the prompts have no first token in common; use a chat template that has one")
	}
	paths := make([]tree.Segment, len(leaves))
	for i, leaf := range leaves {
		ids := leaf.TokenIDs()[len(prompt):]
		p := tree.Segment{
			TokenIDs: ids, Mask: make([]int32, len(ids)), End: leaf.End,
			Logprobs: make([]float32, len(ids)), Entropy: make([]float32, len(ids)),
		}
		squares := make([]float32, len(ids))
		for _, c := range leaf.Chain() {
			at := c.PromptLength() - len(prompt)
			copy(p.Mask[at:], slices.Repeat([]int32{1}, len(c.Response)))
			copy(p.Logprobs[at:], c.Logprobs)
			copy(p.Entropy[at:], c.Entropy)
			copy(squares[at:], c.SumPiSquared)
		}
		if leaf.SumPiSquared != nil {
			p.SumPiSquared = squares
		}
		p.SetText(spell(ids))
		paths[i] = p
	}
	return prompt, tree.Join(paths), nil
}
