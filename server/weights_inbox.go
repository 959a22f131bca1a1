package server

import (
	"io"
	"sync/atomic"
	"time"

	"treepo/engine"
	"treepo/internal/train/transfer"
)

const (
	// partsWait is how long an unfinished update waits for its next part.
	partsWait = 10 * time.Minute
	// An upload has stalled if it brings fewer bytes than stallBytes in stallWait.
	stallWait, stallBytes = 3 * time.Second, 64 << 10
)

// An inbox holds the parts of one weight update. Pushes take turns, so the host never holds more than one copy.
type inbox struct {
	turn chan struct{} // holds a value while a push has its turn
	// The progress of that push, by which a waiting one sees that it has stalled.
	uploading atomic.Bool
	received  atomic.Int64

	name     string
	weights  *engine.Weights // or nil
	expiry   *time.Timer
	receiver *transfer.Receiver // or nil
}

// enter waits for the turn, unless the upload that has it stalls. While it waits, it calls meanwhile at each poll.
func (in *inbox) enter(meanwhile func() error) error {
	const poll = 50 * time.Millisecond
	for since, received := time.Now(), in.received.Load(); ; {
		select {
		case in.turn <- struct{}{}:
			return nil
		case <-time.After(poll):
		}
		if err := meanwhile(); err != nil {
			return err
		}
		if now := in.received.Load(); !in.uploading.Load() || now-received >= stallBytes {
			since, received = time.Now(), now
		} else if time.Since(since) > stallWait {
			stalled := conflict("another upload of weights has stalled; end it, or try again once it has timed out, " +
				"which takes a minute")
			stalled.RetryAfter = "5"
			return stalled.WithCode("upload_stalled")
		}
	}
}

func (in *inbox) leave() { <-in.turn }

// An upload is a body that reports its progress to the inbox.
type upload struct {
	io.Reader
	inbox *inbox
}

func (u upload) Read(p []byte) (int, error) {
	u.inbox.uploading.Store(true)
	n, err := u.Reader.Read(p)
	u.inbox.received.Add(int64(n))
	u.inbox.uploading.Store(err == nil)
	return n, err
}

// holds reports whether the inbox has the parts of an update, and stops the timer that would drop them.
func (in *inbox) holds(name string) bool {
	if in.expiry != nil {
		in.expiry.Stop()
	}
	return in.weights != nil && in.name == name
}

func (in *inbox) open(name string, e *engine.Engine) {
	in.drop()
	in.name, in.weights = name, e.NewWeights()
}

// keep holds the parts for partsWait.
func (in *inbox) keep() {
	w := in.weights
	in.expiry = time.AfterFunc(partsWait, func() {
		in.turn <- struct{}{}
		defer in.leave()
		if in.weights == w { // no other update has taken its place
			in.drop()
		}
	})
}

func (in *inbox) drop() {
	if in.weights != nil {
		in.weights.Close()
	}
	in.weights = nil
}
