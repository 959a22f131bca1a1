package server

import (
	"time"
)

const (
	// patience is how long a client may send nothing of its request, or take nothing of its response.
	patience = time.Minute
	// maxAnswers bounds one request, since the server holds them all until the last is done.
	maxAnswers = 1 << 17
	// A text or a chat may have this many bytes, or maxTokenBytes for each token of the context if that is more.
	// Tokenizing takes some fifty times a text's size.
	maxTextBytes, maxTokenBytes = 4 << 20, 16
	// maxRepeatedLogprobs bounds the prompts' log-probs that a response repeats for each answer after the first.
	maxRepeatedLogprobs = 1 << 24
	// maxRepeatedExperts bounds the experts of the prompts' tokens that a request repeats in the same way.
	maxRepeatedExperts = 1 << 27
	// The trajectories of a tree, and of all the trees of a response that is not streamed, may repeat so many tokens.
	maxRepeatedInTree, maxRepeatedInResponse = 1 << 22, 1 << 25
)
