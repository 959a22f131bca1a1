package recipe

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"treepo/internal/sys/badinput"
	"treepo/trainer/config"
	"treepo/trainer/reward"
)

const (
	modelKeys, actorKeys = "actor_rollout_ref.model.", "actor_rollout_ref.actor."

	groupSize = 8
)

// A Scale is how large a first run is on a kind of device. On a CPU, it ends in minutes for a small model.
type Scale struct {
	HeldOut                                 int // most prompts
	TrialPrompts, TrialSamples, TrialTokens int // what to sample from the starting model

	batch, steps int
	whole        float64 // the share of the trial's responses that the length limit must leave whole
}

// ScaleFor returns the scale of a GPU or of a CPU.
func ScaleFor(onGPU bool) Scale {
	if onGPU {
		return Scale{1000, 32, 8, 4096, 64, 200, 0.95}
	}
	return Scale{200, 16, 4, 256, 16, 30, 0.5}
}

// A Trial is what has been measured of the starting model on the data.
type Trial struct {
	Scale
	Parameters    int64
	Context       int
	PromptLengths []int // of all rows, in tokens
	TrainRows     int   // the first ones of PromptLengths
	LongestTruth  int   // in tokens, of the sampled rows; a response needs room for it
	Limit         int   // of the responses, in tokens
	Given         bool  // the user has chosen that limit
	Groups        [][]Response
}

// A Response is one sample of a [Trial].
type Response struct {
	reward.Result
	Tokens int
	Cut    bool // by the limit
}

func roundUp(tokens int) int { return (tokens + 15) / 16 * 16 }

// responseLength goes by the right responses if there are enough, since they may be the longer ones.
func (t Trial) responseLength() (tokens int, why string) {
	var all, right []int
	for _, r := range slices.Concat(t.Groups...) {
		all = append(all, r.Tokens)
		if r.Acc == 1 && !r.Cut {
			right = append(right, r.Tokens)
		}
	}
	lengths, kind := all, "responses"
	if len(right) >= 8 {
		lengths, kind = right, "right responses"
	}
	slices.Sort(lengths)
	tokens = roundUp(max(lengths[int(t.whole*float64(len(lengths)))], 2*t.LongestTruth))
	if t.Given || tokens > t.Limit {
		tokens = t.Limit
	}
	whole, _ := slices.BinarySearch(lengths, min(tokens+1, t.Limit))
	return tokens, fmt.Sprintf("Of %d %s sampled from the model, %d ended within %d tokens.",
		len(lengths), kind, whole, tokens)
}

// Warning says why a run would learn little, or returns "".
func (t Trial) Warning() string {
	all := slices.Concat(t.Groups...)
	cut := len(slices.DeleteFunc(slices.Clone(all), func(r Response) bool { return !r.Cut }))
	switch {
	case t.groupsWithSignal() > 0 && 2*cut <= len(all):
		return ""
	case 2*cut > len(all):
		return fmt.Sprintf("%d of %d sampled responses reached the limit of %d tokens; if the model needs more to "+
			"answer, raise --max-tokens", cut, len(all), t.Limit)
	case !slices.ContainsFunc(all, func(r Response) bool { return r.Acc != 1 }):
		return fmt.Sprintf("all %d sampled responses were right, so there may be little to learn; "+
			"use harder data, or test the reward with treepo reward check", len(all))
	}
	return fmt.Sprintf("no prompt's %d samples differed in reward, so RL may have nothing to learn from; "+
		"use easier data or a larger model, or read some responses with treepo eval --out", t.TrialSamples)
}

func (t Trial) groupsWithSignal() (count int) {
	for _, g := range t.Groups {
		if slices.ContainsFunc(g, func(r Response) bool { return r.Score != g[0].Score }) {
			count++
		}
	}
	return count
}

// Complete adds the lengths, the batch and the optimizer to r, in the first way that fits accepts.
func (t Trial) Complete(r Recipe, fits func(*config.Config) error) (_ Recipe, err error) {
	response, why := t.responseLength()
	prompt := min(roundUp(slices.Max(t.PromptLengths)), t.Context-response)
	lengths := guess(why, "data.max_prompt_length", prompt, "data.max_response_length", response)
	overlong := func(lengths []int) int {
		return len(slices.DeleteFunc(slices.Clone(lengths), func(n int) bool { return n <= prompt }))
	}
	if n := overlong(t.PromptLengths); n > 0 {
		lengths.Why += fmt.Sprintf(" %d prompts leave no room for that in the context, and are dropped.", n)
		lengths.Keys = append(lengths.Keys, guess("", "data.filter_overlong_prompts", true).Keys...)
	}
	if len(t.PromptLengths)-t.TrainRows > t.HeldOut {
		lengths.Why += fmt.Sprintf(" Validation takes %d of the held-out rows.", t.HeldOut)
		lengths.Keys = append(lengths.Keys, guess("", "data.val_max_samples", t.HeldOut).Keys...)
	}
	all, sum := slices.Concat(t.Groups...), 0.0
	for _, r := range all {
		sum += r.Score
	}
	batch := min(t.batch, t.TrainRows-overlong(t.PromptLengths[:t.TrainRows]))
	r = append(r, lengths, guess(
		fmt.Sprintf("Trees, with one update a step. The samples' mean reward was %.2g, "+
			"and it varied for %d of %d prompts.",
			sum/float64(len(all)), t.groupsWithSignal(), len(t.Groups)),
		"actor_rollout_ref.rollout.tree_growth", "auto",
		"actor_rollout_ref.rollout.n", groupSize, "data.train_batch_size", batch,
		actorKeys+"ppo_mini_batch_size", batch, "trainer.total_training_steps", t.steps))
	for _, way := range t.waysToTrain(prompt + response) {
		candidate := append(slices.Clip(r), way)
		var c *config.Config
		c, err = candidate.Config()
		if err == nil {
			err = fits(c)
		}
		if !errors.Is(err, badinput.Err) {
			return candidate, err
		}
	}
	return nil, err
}

// waysToTrain lists the choices of an optimizer, from the one that takes the most memory.
func (t Trial) waysToTrain(longestPath int) []Guess {
	// This passes through the rate that trains SmolLM2-135M, and reaches verl's 1e-6 at about 7B parameters.
	rate := min(max(1e-5*math.Sqrt(135e6/float64(t.Parameters)), 1e-6), 1e-4)
	size := fmt.Sprintf("%.3gM parameters", float64(t.Parameters)/1e6)
	if t.Parameters >= 1e9 {
		size = fmt.Sprintf("%.3gB parameters", float64(t.Parameters)/1e9)
	}
	const lr, microBatch = actorKeys + "optim.lr", actorKeys + "ppo_max_token_len_per_gpu"
	full, lora := "All weights are trained, at a rate for "+size, "Only LoRA adapters of the "+size+" fit in memory"
	const small = ", in micro-batches that are small enough."
	return []Guess{
		guess(full+".", lr, oneDigit(rate)),
		guess(full+small, lr, oneDigit(rate), microBatch, max(longestPath, 4096)),
		guess(lora+".", modelKeys+"lora_rank", 32, lr, oneDigit(20*rate)),
		guess(lora+small, modelKeys+"lora_rank", 32, lr, oneDigit(20*rate), microBatch, longestPath),
	}
}

func oneDigit(x float64) float64 {
	x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'e', 0, 64), 64)
	return x
}

// Start returns the guesses that name the model and the run's folder.
func Start(model, device, folder string, seed int64) Guess {
	pairs := []any{modelKeys + "path", model, "trainer.default_local_dir", folder}
	if device != "" {
		pairs = append(pairs, "trainer.device", device)
	}
	if seed != 0 {
		pairs = append(pairs, "trainer.seed", seed)
	}
	return guess("The model to start from, and a folder that no other run has.", pairs...)
}
