package ranks

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// Rank 0 listens on a free port, and leaves that and a secret in a file that only its user can read.
// So no port need be agreed on, and only a process that can read the run's folder can join the run.
const invitationName = ".rendezvous"

type invitation struct{ Address, Secret string }

// A hello is what a rank says first.
type hello struct {
	Secret, Machine string
	Rank            int
	Same            map[string]string // digests of what all ranks must have in common
}

// Options configure the rendezvous.
type Options struct {
	Dir string // a folder that all ranks can read, and that no other run uses
	// Same holds values that must be equal on all ranks, as the build must. A mismatch is reported by its key.
	Same map[string]string
	// Timeout bounds the wait for the others to start, and for each exchange.
	Timeout time.Duration
	Notef   func(format string, args ...any)
}

// patience is how long a rank waits for the others before it says so.
const patience = 15 * time.Second

// Join returns once all ranks have met. ctx bounds only the rendezvous, not the session.
func Join(ctx context.Context, l Launch, o Options) (*Session, error) {
	own, err := newHello(l, o.Same)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	defer time.AfterFunc(patience, func() {
		o.Notef("rank %d of %d (set by %s) waits for the other ranks in %s; to run alone, give --ranks 1",
			l.Rank, l.Size, l.By, o.Dir)
	}).Stop()
	path := filepath.Join(o.Dir, invitationName)
	var links []*link
	var machines []string
	if l.Rank == 0 {
		links, machines, err = host(ctx, path, l, own)
	} else {
		links, machines, err = visit(ctx, path, own)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w after %v; all ranks must be able to read %s, and with several machines MASTER_ADDR "+
			"must name the machine of rank 0", err, o.Timeout, o.Dir)
	}
	if err != nil {
		return nil, err
	}
	return start(l, machines, links, o.Timeout), nil
}

func newHello(l Launch, same map[string]string) (h hello, err error) {
	h = hello{Rank: l.Rank, Same: map[string]string{"number of ranks": strconv.Itoa(l.Size), "job": l.Job}}
	for name, value := range same {
		h.Same[name] = fmt.Sprintf("%.8x", sha256.Sum256([]byte(value)))
	}
	h.Machine, err = os.Hostname()
	if err != nil {
		return h, err
	}
	h.Same["build of treepo"], err = hashOfProgram()
	return h, err
}

func hashOfProgram() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	program, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer program.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, program)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

// listen binds all interfaces if host is a name, since a machine's own name may resolve to loopback.
func listen(host string) (listener net.Listener, address string, err error) {
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	bound := host
	if net.ParseIP(host) == nil {
		bound = ""
	}
	listener, err = net.Listen("tcp", net.JoinHostPort(bound, "0"))
	if err != nil {
		return nil, "", fmt.Errorf("%w; MASTER_ADDR must name the machine of rank 0", err)
	}
	return listener, net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)), nil
}

type visitor struct {
	*link
	hello
}

// host admits the other ranks. The first link is rank 1's.
func host(ctx context.Context, path string, l Launch, own hello) (links []*link, machines []string, err error) {
	listener, address, err := listen(l.Host)
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	own.Secret = rand.Text()
	text, _ := json.Marshal(invitation{address, own.Secret}) // they are strings
	_ = os.Remove(path)                                      // a killed run's
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return nil, nil, err
	}
	defer os.Remove(path)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	visitors := make(chan visitor)
	go greet(ctx, listener, own.Secret, visitors)

	links, machines = make([]*link, l.Size-1), make([]string, l.Size)
	machines[0] = own.Machine
	var refused error // all hear of it, so none waits in vain
	for err == nil && slices.Contains(links, nil) {
		select {
		case v := <-visitors:
			if v.Rank < 1 || v.Rank >= l.Size || links[v.Rank-1] != nil {
				err = fmt.Errorf("a process joined as rank %d of %d, which is taken or out of range", v.Rank, l.Size)
				links = append(links, v.link)
				break
			}
			links[v.Rank-1], machines[v.Rank], v.rank = v.link, v.Machine, v.Rank
			if refused == nil && own.differs(v.hello) != nil {
				refused = own.differs(v.hello)
				defer time.AfterFunc(Grace, cancel).Stop()
			}
		case <-ctx.Done():
			err = fmt.Errorf("rank %d has not joined: %w", slices.Index(links, nil)+1, ctx.Err())
		}
	}
	err = cmp.Or(refused, err)
	for _, peer := range links {
		if peer != nil && err != nil {
			peer.send(message{Failure: err.Error()})
			peer.conn.Close()
		} else if peer != nil {
			peer.send(message{Machines: machines})
		}
	}
	return links, machines, err
}

func (h hello) differs(other hello) error {
	for _, name := range slices.Sorted(maps.Keys(h.Same)) {
		if h.Same[name] != other.Same[name] {
			return fmt.Errorf("rank %d has another %s than rank 0; start all ranks alike", other.Rank, name)
		}
	}
	return nil
}

// greet passes on each connection that knows the secret, and closes the others.
func greet(ctx context.Context, listener net.Listener, secret string, visitors chan<- visitor) {
	const helloBytes, helloTime = 1 << 16, 10 * time.Second
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			var h hello
			_ = conn.SetReadDeadline(time.Now().Add(helloTime)) // a closed connection fails the read
			err := json.NewDecoder(io.LimitReader(conn, helloBytes)).Decode(&h)
			if err != nil || subtle.ConstantTimeCompare([]byte(h.Secret), []byte(secret)) == 0 {
				conn.Close()
				return
			}
			select {
			case visitors <- visitor{newLink(conn), h}:
			case <-ctx.Done():
				conn.Close()
			}
		}()
	}
}

// visit retries until rank 0 answers. The invitation file may still be absent, half written, or left by a killed run.
func visit(ctx context.Context, path string, own hello) ([]*link, []string, error) {
	var last error
	for {
		first, answer, err := knock(ctx, path, own)
		switch {
		case err == nil && answer.Failure != "":
			first.conn.Close()
			return nil, nil, errors.New(answer.Failure)
		case err == nil:
			return []*link{first}, answer.Machines, nil
		case ctx.Err() == nil:
			last = err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return nil, nil, fmt.Errorf("rank 0 has not admitted rank %d (%w): %w",
				own.Rank, cmp.Or(last, err), ctx.Err())
		}
	}
}

func knock(ctx context.Context, path string, own hello) (first *link, answer message, err error) {
	var invited invitation
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &invited)
	}
	if err != nil {
		return nil, answer, err
	}
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", invited.Address)
	if err != nil {
		return nil, answer, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	own.Secret, first = invited.Secret, newLink(conn)
	err = json.NewEncoder(conn).Encode(own)
	if err == nil {
		err = first.in.Decode(&answer)
	}
	if err != nil {
		conn.Close()
	}
	return first, answer, err
}
