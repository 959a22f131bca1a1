package server

import (
	"io"
	"sync/atomic"
	"time"

	"treepo/engine"
	"treepo/internal/train/transfer"
)

const (
	// partsWait is how long the parts of an update are kept for the next one.
	partsWait = 10 * time.Minute
	// An upload has stalled if it brings fewer bytes than stallBytes in stallWait.
	stallWait, stallBytes = 3 * time.Second, 64 << 10
)

// An inbox holds the parts of one update. Pushes take turns, so the host never holds more than one copy.
type inbox struct {
	turn chan struct{} // holds a value while a push has its turn
	// What the push that has its turn is doing.
	uploading atomic.Bool
	received  atomic.Int64

	name     string
	weights  *engine.Weights // or nil
	expiry   *time.Timer
	receiver *transfer.Receiver // or nil
}

// enter waits for the turn, unless the upload that has it stalls. It calls meanwhile every so often.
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

// An upload is a body that tells the inbox how it is getting on.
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

// holds reports whether the inbox has the parts of an update, which then no longer expire.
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

// keep holds the parts for a while.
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
