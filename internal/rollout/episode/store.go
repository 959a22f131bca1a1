package episode

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	"treepo/sampling"
)

// A Store holds the open episodes. It is safe for concurrent use, once its limits are set.
type Store struct {
	MaxOpen  int           // episodes
	MaxAge   time.Duration // at which an open episode is dropped
	MaxBytes int           // that all open episodes hold together
	Adopted  bool          // by a trainer, whose agents may call the model by any name

	mu   sync.Mutex
	open map[string]*Episode
}

// A Host is embedded in a server, so that [StoreOf] can reach its episodes though its public API does not show them.
type Host struct{ store Store }

func (h *Host) episodes() *Store { return &h.store }

// StoreOf returns a server's episodes.
func StoreOf(server interface{ episodes() *Store }) *Store { return server.episodes() }

// Adopt lifts the limits, for a trainer that opens and bounds the episodes itself. It returns s.
func (s *Store) Adopt() *Store {
	s.MaxOpen, s.MaxAge, s.MaxBytes, s.Adopted = math.MaxInt, math.MaxInt64, math.MaxInt, true
	return s
}

// ErrNoMemory says that the open episodes have reached [Store.MaxBytes].
var ErrNoMemory = errors.New("the open episodes hold too many tokens")

func (s *Store) dropExpired(now time.Time) {
	maps.DeleteFunc(s.open, func(_ string, e *Episode) bool { return now.After(e.expires) })
}

// Begin counts a call against the limits, once its prompt is set, and returns the call's seed.
// The seed depends on the episode's, on the prompt, and on how often that prompt has been sent before.
func (s *Store) Begin(e *Episode, c *Call) (seed int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropExpired(time.Now())
	held := c.promptBytes()
	for _, other := range s.open {
		held += int(other.bytes.Load())
	}
	if held > s.MaxBytes {
		return 0, ErrNoMemory
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.begun == maxCalls || e.tokens+c.PromptLength() > maxTokens {
		return 0, fmt.Errorf("would take the episode past %d calls, or its prompts past %d tokens; "+
			"close it, and open another", maxCalls, maxTokens)
	}
	e.begun, e.tokens = e.begun+1, e.tokens+c.PromptLength()
	e.bytes.Add(int64(c.promptBytes()))
	prompt := sampling.RootKey(e.Seed, c.TokenIDs())
	c.key = prompt.Child(e.asked[prompt])
	e.asked[prompt]++
	return c.key.Seed(), nil
}

// Open returns a new episode's id, which cannot be guessed, and the time at which it is dropped.
func (s *Store) Open(o Options) (id string, expires time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.dropExpired(now)
	if len(s.open) >= s.MaxOpen {
		return "", now, errors.New("too many episodes are open")
	}
	if s.open == nil {
		s.open = map[string]*Episode{}
	}
	id, expires = "ep-"+rand.Text(), now.Add(s.MaxAge)
	s.open[id] = &Episode{Options: o, expires: expires, byHistory: map[History]*Call{}, asked: map[sampling.Key]int{}}
	return id, expires, nil
}

// Get returns an open episode, or nil.
func (s *Store) Get(id string) *Episode { return s.find(id, false) }

// Close removes an episode from the store, and returns it; or nil if it was not open.
func (s *Store) Close(id string) *Episode { return s.find(id, true) }

func (s *Store) find(id string, drop bool) *Episode {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropExpired(time.Now())
	e := s.open[id]
	if drop {
		delete(s.open, id)
	}
	return e
}
