package ranks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"treepo/internal/sys/collective"
)

const (
	heartbeat = 250 * time.Millisecond
	// Silence is how long a rank may send no heartbeat, unless the timeout is shorter.
	Silence = 30 * time.Second
	// A rank that has left with an error gives the others this long to leave with the same one.
	leaving = 3 * time.Second
)

// A message goes between rank 0 and another. An empty one is a heartbeat.
type message struct {
	Machines []string `json:",omitempty"` // each rank's: all have come
	Shared   [][]byte `json:",omitempty"` // to rank 0, the sender's value; from it, everyone's
	Status   *status  `json:",omitempty"`
	Failure  string   `json:",omitempty"` // why the run has ended
	Over     bool     `json:",omitempty"` // all have left
}

// A status is what a rank tells rank 0 with each heartbeat.
type status struct {
	Waiting bool          // for other ranks
	For     time.Duration // that wait so far, if it has a deadline; or the time since it left
	Left    bool
	Error   string // with which it left
}

// A link is the connection between rank 0 and another.
type link struct {
	rank   int // at its far end
	conn   net.Conn
	in     *json.Decoder
	out    sync.Mutex
	shared chan [][]byte
	status atomic.Pointer[status]
}

func newLink(conn net.Conn) *link {
	l := &link{conn: conn, in: json.NewDecoder(conn), shared: make(chan [][]byte, 1)}
	l.status.Store(new(status))
	return l
}

// send reports no failure: the link's reader meets that too.
func (l *link) send(m message) {
	l.out.Lock()
	defer l.out.Unlock()
	_ = l.conn.SetWriteDeadline(time.Now().Add(Silence))
	_ = json.NewEncoder(l.conn).Encode(m)
}

// A Session is a rank's part in a run, from the rendezvous to [Session.Leave].
type Session struct {
	Launch
	Nodes                []int // each rank's machine, numbered from 0
	LocalRank, LocalSize int   // among the ranks on this one

	links     []*link
	timeout   time.Duration
	life      context.Context
	end       context.CancelCauseFunc
	ending    sync.Once
	transport collective.Transport

	mu     sync.Mutex
	status status
	since  time.Time // zero while it has no deadline
}

// ErrLost is in the chain of the error that ends all ranks, because one has failed, died or hung.
var ErrLost = errors.New("the run has lost a rank")

var errOver = errors.New("all ranks have left")

func start(l Launch, machines []string, links []*link, timeout time.Duration) *Session {
	s := &Session{Launch: l, links: links, timeout: timeout}
	var seen []string
	for rank, machine := range machines {
		if !slices.Contains(seen, machine) {
			seen = append(seen, machine)
		}
		s.Nodes = append(s.Nodes, slices.Index(seen, machine))
		if rank == l.Rank {
			s.LocalRank = s.LocalSize
		}
		if machine == machines[l.Rank] {
			s.LocalSize++
		}
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	for _, link := range links {
		go s.read(link)
	}
	go s.beat()
	return s
}

// Context ends when the run does. Its cause says why.
func (s *Session) Context() context.Context { return s.life }

// finish ends the run. Rank 0 tells all others why, and another rank tells rank 0.
func (s *Session) finish(last message) {
	s.ending.Do(func() {
		for _, link := range s.links {
			link.send(last)
		}
		if last.Over {
			s.end(errOver)
		} else {
			s.end(fmt.Errorf("%w: %s", ErrLost, last.Failure))
		}
	})
}

func (s *Session) failf(format string, args ...any) {
	s.finish(message{Failure: fmt.Sprintf(format, args...)})
}

// read closes a link only once its far end has, since a reset could overtake the last message.
func (s *Session) read(l *link) {
	defer l.conn.Close()
	for silence := min(Silence, s.timeout); ; {
		var m message
		_ = l.conn.SetReadDeadline(time.Now().Add(silence)) // a closed connection fails the read
		switch err := l.in.Decode(&m); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			s.failf("rank %d has been silent for %v", l.rank, silence)
			return
		case err != nil:
			s.failf("rank %d has died", l.rank)
			return
		case m.Failure != "" || m.Over:
			s.finish(m)
			return
		case m.Status != nil:
			l.status.Store(m.Status)
		case m.Shared != nil:
			l.shared <- m.Shared
		}
	}
}

func (s *Session) beat() {
	for ticks := time.Tick(heartbeat); ; {
		select {
		case <-ticks:
		case <-s.life.Done():
			return
		}
		own := s.current()
		for _, link := range s.links {
			link.send(message{Status: &own})
		}
		if s.Rank == 0 {
			all := []status{own}
			for _, link := range s.links {
				all = append(all, *link.status.Load())
			}
			if last, ended := verdict(all, s.timeout); ended {
				s.finish(last)
			}
		}
	}
}

// verdict says whether the run has ended, given each rank's status.
func verdict(all []status, timeout time.Duration) (last message, ended bool) {
	if !slices.ContainsFunc(all, func(s status) bool { return !s.Left }) {
		return message{Over: true}, true
	}
	for rank, s := range all {
		if s.Error != "" && s.For > leaving {
			return message{Failure: fmt.Sprintf("rank %d has failed: %s", rank, s.Error)}, true
		}
		if s.For <= timeout {
			continue
		}
		failure := fmt.Sprintf("rank %d has waited %v for the others, which wait too", rank, timeout)
		if hung := slices.IndexFunc(all, func(s status) bool { return !s.Waiting }); hung >= 0 {
			failure = fmt.Sprintf("rank %d has kept rank %d waiting for %v", hung, rank, timeout)
		}
		return message{Failure: failure + "; if it was only slow, raise the timeout (nccl_timeout)"}, true
	}
	return message{}, false
}

func (s *Session) current() status {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.status
	if !s.since.IsZero() {
		own.For = time.Since(s.since)
	}
	return own
}

func (s *Session) set(own status, timed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status, s.since = own, time.Time{}
	if timed {
		s.since = time.Now()
	}
}

// Share is an all-gather over the control connections, for the few bytes that a transport needs to start.
func (s *Session) Share(own []byte) ([][]byte, error) {
	s.set(status{Waiting: true}, true)
	defer s.set(status{}, false)
	var all [][]byte
	if s.Rank == 0 {
		all = append(all, own)
	} else {
		s.links[0].send(message{Shared: [][]byte{own}})
	}
	for _, link := range s.links {
		select {
		case values := <-link.shared:
			all = append(all, values...)
		case <-s.life.Done():
			return nil, context.Cause(s.life)
		}
	}
	for i := 0; s.Rank == 0 && i < len(s.links); i++ {
		s.links[i].send(message{Shared: all})
	}
	return all, nil
}

// Use makes a connected transport the session's, and returns all ranks as a group over it.
func (s *Session) Use(t collective.Transport) collective.Group {
	s.transport = t
	return collective.NewGroup(s.Rank, s.Size, func(sends, receives []collective.Message, patient bool) error {
		if s.life.Err() != nil {
			return context.Cause(s.life)
		}
		s.set(status{Waiting: true}, !patient)
		defer s.set(status{}, false)
		err := t.Exchange(s.life, sends, receives)
		if err == nil {
			return nil
		}
		select { // the transport may notice a death first, and not know whose it is
		case <-s.life.Done():
		case <-time.After(leaving):
			s.failf("rank %d cannot reach the others: %v", s.Rank, err)
		}
		return context.Cause(s.life)
	})
}

// Leave waits for the other ranks to leave too, and closes the transport. If cause is not nil, ranks that do not leave
// soon are ended with that error.
func (s *Session) Leave(cause error) error {
	own := status{Waiting: true, Left: true}
	if cause != nil {
		own.Error = cause.Error()
	}
	s.set(own, true)
	<-s.life.Done()
	err := context.Cause(s.life)
	if errors.Is(err, errOver) || cause != nil {
		err = nil
	}
	if s.transport != nil {
		err = errors.Join(err, s.transport.Close())
	}
	return err
}
