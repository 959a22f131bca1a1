// Package agent defines the environments that offer tools to a training run. The trainer lets the model and the
// tools take turns, and forks an environment where a tree of episodes forks. The package knows no model.
package agent

import (
	"context"
	"encoding/json"
	"errors"
)

// An Environment offers tools. It is used from many goroutines at once.
type Environment interface {
	// Tools returns OpenAI's {"type": "function", "function": {...}} for each.
	Tools() []json.RawMessage
	// Start begins an episode. Given one task and the same calls, a session must give the same results, or fork.
	Start(ctx context.Context, t Task) (Session, error)
}

// A Task is what an environment knows of an episode. The episodes of one group have the same.
type Task struct {
	Seed      int64
	ExtraInfo json.RawMessage // the row's; an object, or nil
	// Plain says that the user has asked for independent episodes and no tree. Forks then only save calls, so a
	// session that cannot be sure that a copy is independent should not make one.
	Plain bool
}

// A Session is an environment in one episode. It gets one call at a time.
type Session interface {
	// Call runs a tool on a JSON object. What the model should hear of, such as a wrong argument, is a result.
	// An error ends only this episode, which then ranks last in its group, unless it is an [ErrUnavailable].
	Call(ctx context.Context, tool string, arguments json.RawMessage) (Result, error)
	// Fork returns a copy that goes on independently, and holds nothing that needs closing until it is called.
	// If it returns nil, a fork starts a new session and repeats the calls, and their side effects.
	Fork() Session
	Close()
}

// A Result is what a call gave.
type Result struct {
	Text   string
	Reward float64 // the reward function gets it in extra_info["tool_rewards"]
	Failed bool    // the text says what went wrong
	Done   bool    // the episode is over
}

// ErrTimeLimit is in the chain of the error of a call that took too long.
var ErrTimeLimit = errors.New("the tool reached its time limit")

// ErrUnavailable is in the chain of an error that the model's call cannot have caused, such as a server that was
// down before it. Training leaves that episode out of the loss and the baseline. An error from Start counts as one.
var ErrUnavailable = errors.New("the environment is unavailable")

// A Function is an environment of one tool that has no state. The model is told of its errors.
type Function struct {
	Schema json.RawMessage // as in [Environment.Tools]
	Run    func(ctx context.Context, arguments json.RawMessage) (string, error)
}

// Tools implements [Environment].
func (f Function) Tools() []json.RawMessage { return []json.RawMessage{f.Schema} }

// Start implements [Environment].
func (f Function) Start(context.Context, Task) (Session, error) { return functionSession(f), nil }

type functionSession Function

func (s functionSession) Call(ctx context.Context, tool string, arguments json.RawMessage) (Result, error) {
	text, err := s.Run(ctx, arguments)
	if err != nil {
		return Failure(tool, err.Error()), ctx.Err()
	}
	return Result{Text: text}, nil
}

func (s functionSession) Fork() Session { return s }

func (functionSession) Close() {}

// Failure returns the result of a tool that has raised an error, in the words that models trained by verl know.
func Failure(tool, cause string) Result {
	return Result{Text: "Error executing tool '" + tool + "': " + cause, Failed: true}
}
