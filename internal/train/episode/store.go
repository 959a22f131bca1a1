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
	most int
	age  time.Duration

	mu   sync.Mutex
	open map[string]entry
}

type entry struct {
	*Episode
	expires time.Time
}

// NewStore holds at most so many episodes, each for at most so long.
func NewStore(most int, age time.Duration) *Store {
	return &Store{most: most, age: age, open: map[string]entry{}}
}

// ErrFull says that the store has as many open episodes as it may.
var ErrFull = errors.New("too many episodes are open")

// Open returns a new episode's id, which cannot be guessed, and the time at which it is dropped.
func (s *Store) Open(o Options) (id string, expires time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(s.open, func(_ string, e entry) bool { return now.After(e.expires) })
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
