package episode

import (
	"crypto/rand"
	"errors"
	"maps"
	"sync"
	"time"

	"treepo/sampling"
)

// A Store holds the open episodes. It is safe for concurrent use.
type Store struct {
	// MaxBytes bounds the memory that all open episodes hold together. Set it before the first opens.
	MaxBytes int

	most int
	age  time.Duration

	mu   sync.Mutex
	open map[string]entry
}

type entry struct {
	*Episode
	expires time.Time
}

// NewStore holds up to most episodes and 1 GiB. An episode is dropped once it reaches age.
func NewStore(most int, age time.Duration) *Store {
	return &Store{MaxBytes: 1 << 30, most: most, age: age, open: map[string]entry{}}
}

// ErrFull says that the store has as many open episodes as it may.
var ErrFull = errors.New("too many episodes are open")

// ErrNoMemory says that the open episodes hold all the memory that they may.
var ErrNoMemory = errors.New("the open episodes hold too many tokens")

func (s *Store) dropExpired(now time.Time) {
	maps.DeleteFunc(s.open, func(_ string, e entry) bool { return now.After(e.expires) })
}

// Begin takes room for a call of an episode, once its prompt is set, and returns the call's seed.
// A repeated prompt gets another seed.
func (s *Store) Begin(e *Episode, c *Call) (seed int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropExpired(time.Now())
	held := c.promptBytes()
	for _, other := range s.open {
		held += other.heldBytes()
	}
	if held > s.MaxBytes {
		return 0, ErrNoMemory
	}
	return e.begin(c)
}

// Open returns a new episode's id, which cannot be guessed, and the time at which it is dropped.
func (s *Store) Open(o Options) (id string, expires time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.dropExpired(now)
	if len(s.open) >= s.most {
		return "", now, ErrFull
	}
	id, expires = "ep-"+rand.Text(), now.Add(s.age)
	s.open[id] = entry{&Episode{Options: o, byHistory: map[History]*Call{}, asked: map[sampling.Key]int{}}, expires}
	return id, expires, nil
}

// Get returns an open episode, or nil.
func (s *Store) Get(id string) *Episode { return s.find(id, false) }

// Close is [Store.Get] for the last time.
func (s *Store) Close(id string) *Episode { return s.find(id, true) }

func (s *Store) find(id string, drop bool) *Episode {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.open[id]
	expired := time.Now().After(e.expires)
	if drop || expired {
		delete(s.open, id)
	}
	if expired {
		return nil
	}
	return e.Episode
}
