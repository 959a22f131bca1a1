// Package episode records the calls that an agent makes to a model, as a tree of tokens.
// It knows no HTTP and no engine.
package episode

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"treepo/internal/text/toolcall"
	"treepo/sampling"
	"treepo/tree"
)

// Options say how an episode samples.
type Options struct {
	Seed int64
	// Sampling, if set, replaces the temperature, filters and penalties that the agent asks for.
	Sampling *sampling.Params
	// MaxTokens bounds a call's prompt and response together. 0 leaves that to the model's context.
	MaxTokens int
}

// An Episode is safe for concurrent use.
type Episode struct {
	Options
	mu        sync.Mutex
	calls     []*Call
	byHistory map[History]*Call // the history that ends with the call's reply
	asked     map[sampling.Key]int
	begun     int // calls
	tokens    int // in their prompts
}

// An episode has at most so many calls, whose prompts have at most so many tokens in all.
const maxCalls, maxTokens = 1 << 10, 1 << 22

// A Call is a prompt, and what the model wrote after it.
type Call struct {
	Parent     *Call // whose prompt and response begin this prompt; or nil
	Prompt     []int32
	Constraint *sampling.StructuredOutputs

	Response          []int32
	Logprobs, Entropy []float32
	Content           string
	End               tree.FinishReason
	WeightVersion     int64

	key sampling.Key // orders the calls, whichever ended first
}

// A History stands for some messages, and for the tools and variables that they are rendered with.
type History [sha256.Size]byte

// with adds a message. What agents change when they send one back does not count: white space
// around its content and inside its arguments, its reasoning, and the ids of its calls.
func (h History) with(role string, m toolcall.Message) History {
	parts := []any{h[:], role, strings.TrimSpace(m.Content)}
	for _, call := range m.Calls {
		var arguments any = call.Arguments
		_ = json.Unmarshal([]byte(call.Arguments), &arguments) // what is not JSON stays text
		parts = append(parts, call.Name, arguments)
	}
	text, _ := json.Marshal(parts)
	return sha256.Sum256(text)
}

// Find returns the history of a chat, the latest call whose reply is in it, and the messages after that reply.
// context is all else that the prompt depends on. The call is nil if there is none.
func (e *Episode) Find(context string, messages []byte) (h History, parent *Call, rest []byte) {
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
		h = h.with(message.Get("role").Str, m)
		if call := e.byHistory[h]; call != nil && i+1 < len(all) {
			parent, from = call, i+1
		}
	}
	var after []string
	for _, message := range all[from:] {
		after = append(after, message.Raw)
	}
	return h, parent, []byte("[" + strings.Join(after, ",") + "]")
}

// Begin takes room for a call whose prompt is set, and returns its seed. A repeated prompt gets another.
func (e *Episode) Begin(c *Call) (seed int64, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.begun == maxCalls || e.tokens+len(c.Prompt) > maxTokens {
		return 0, fmt.Errorf("would take the episode past %d calls, or its prompts past %d tokens; "+
			"close it, and open another", maxCalls, maxTokens)
	}
	e.begun, e.tokens = e.begun+1, e.tokens+len(c.Prompt)
	prompt := sampling.RootKey(e.Seed, c.Prompt)
	c.key = prompt.Child(e.asked[prompt])
	e.asked[prompt]++
	return int64(c.key >> 11), nil
}

// Record adds a call that has ended. h is the history of its prompt, and reply what the agent was sent.
func (e *Episode) Record(c *Call, h History, reply toolcall.Message) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.calls = append(e.calls, c)
	e.byHistory[h.with("assistant", reply)] = c
}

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
		return cmp.Or(cmp.Compare(len(a.Prompt), len(b.Prompt)), cmp.Compare(a.key, b.key))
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

// Tree joins the trajectories that end in some calls. Its prompt is what their first prompts have in
// common. All else that was not sampled has the mask 0. spell gives the text of each id.
func Tree(leaves []*Call, spell func([]int32) []string) (prompt []int32, t tree.Tree, err error) {
	for i, leaf := range leaves {
		first, common := leaf.Chain()[0].Prompt, 0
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
		ids := slices.Concat(leaf.Prompt[len(prompt):], leaf.Response)
		p := tree.Segment{
			TokenIDs: ids, Mask: make([]int32, len(ids)), End: leaf.End,
			Logprobs: make([]float32, len(ids)), Entropy: make([]float32, len(ids)),
		}
		for _, c := range leaf.Chain() {
			at := len(c.Prompt) - len(prompt)
			copy(p.Mask[at:], slices.Repeat([]int32{1}, len(c.Response)))
			copy(p.Logprobs[at:], c.Logprobs)
			copy(p.Entropy[at:], c.Entropy)
		}
		p.SetText(spell(ids))
		paths[i] = p
	}
	return prompt, tree.Join(paths), nil
}
