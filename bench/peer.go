package bench

import (
	"bufio"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"treepo/internal/sys/child"
)

//go:embed peers/*.py
var peerScripts embed.FS

// The kinds of peerRequest.
const (
	growKind   = "grow"
	updateKind = "update"
	stepKind   = "step"
)

// A peerRequest is a turn's work, as peers/protocol.py reads it.
type peerRequest struct {
	Kind    string    `json:"kind"`
	Setting string    `json:"setting"`
	Prompts [][]int32 `json:"prompts"`
	Widths  []int     `json:"widths"`  // paths of each prompt, at each depth
	Segment int       `json:"segment"` // tokens that a path gains at each depth
	Warm    bool      `json:"warm"`    // the prompts are read before the clock starts
}

// A peer is another system, in a process that starts when it is first needed and is
// frozen between its turns. One that fails is out, and the report says why.
type peer struct {
	name    string
	kinds   []string
	command []string
	log     string // the file of its stderr
	failure error

	Version  string              `json:"version"`
	Settings map[string][]string `json:"settings"` // for "one" sequence, and for "many"

	process *exec.Cmd
	stop    context.CancelFunc
	orders  io.Writer
	replies *bufio.Reader
}

func (b *bench) listPeers() error {
	place := b.runner.DeviceID.Name()
	setup, _ := json.Marshal(map[string]any{
		"model": b.runner.Dir, "threads": b.info.Threads, "device": place,
		"avx2":      b.runner.DeviceID.Kernels == "avx2",
		"recompute": b.Recompute, "llama_cpp": b.LlamaCpp, "scratch": b.scratch,
		"precision": b.info.Precision, "context": min(b.info.MaxModelLen, 2*longPrefill),
	})
	add := func(name, script, python string, wanted bool, kinds ...string) {
		left := slices.ContainsFunc(splitCommas(b.Without), func(s string) bool { return strings.EqualFold(s, name) })
		if wanted && python != "" && !left {
			command := []string{python, filepath.Join(b.scratch, "peers", script), string(setup)}
			b.peers = append(b.peers, &peer{
				name: name, kinds: kinds, command: command, log: filepath.Join(b.scratch, script+".log"),
			})
		}
	}
	add("llama.cpp", "peer_llama_cpp.py", b.Python, b.LlamaCpp != "", growKind)
	add("vLLM", "peer_vllm.py", b.VLLM, true, growKind)
	add("transformers", "peer_transformers.py", b.Python, !b.info.OnGPU, growKind)
	add("PyTorch", "peer_pytorch.py", b.Python, true, updateKind)
	add("TRL", "peer_trl.py", b.Python, !b.info.OnGPU, stepKind)
	return os.CopyFS(b.scratch, peerScripts)
}

// stopPeers ends the processes, and so frees their memory.
func (b *bench) stopPeers() {
	for _, p := range b.peers {
		p.dismiss()
	}
}

func (p *peer) dismiss() {
	if p.process != nil {
		p.stop()
		_ = p.process.Wait() // it was killed
		p.process = nil
	}
}

func (p *peer) start(ctx context.Context) (err error) {
	log, err := os.Create(p.log)
	if err != nil {
		return err
	}
	defer log.Close()
	ctx, p.stop = context.WithCancel(ctx)
	process := child.Command(ctx, p.command[0], p.command[1:]...)
	process.Stderr = log
	p.orders, err = process.StdinPipe()
	if err != nil {
		return err
	}
	replies, err := process.StdoutPipe()
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	p.process, p.replies = process, bufio.NewReader(replies)
	return p.receive(p)
}

// receive reads a reply, and freezes the peer: an idle one may spin.
func (p *peer) receive(reply any) error {
	line, err := p.replies.ReadBytes('\n')
	if err != nil {
		text, _ := os.ReadFile(p.log)
		lines := strings.Split(strings.TrimSpace(string(text)), "\n")
		return fmt.Errorf("its last line of output was %q", lines[len(lines)-1])
	}
	child.Freeze(p.process, true)
	return json.Unmarshal(line, reply)
}

// ready starts the peer if need be, and reports whether it runs.
func (p *peer) ready(ctx context.Context) bool {
	if p.failure == nil && p.process == nil {
		p.failure = p.start(ctx)
	}
	if p.failure != nil {
		p.dismiss()
	}
	return p.failure == nil
}

func (p *peer) settingsFor(ctx context.Context, o peerRequest) []string {
	switch {
	case !slices.Contains(p.kinds, o.Kind) || !p.ready(ctx):
		return nil
	case len(o.Prompts) == 1 && slices.Max(o.Widths) == 1:
		return p.Settings["one"]
	}
	return p.Settings["many"]
}

func (p *peer) run(ctx context.Context, o peerRequest, setting string) (t measurement, ok bool) {
	if !p.ready(ctx) {
		return t, false
	}
	o.Setting = setting
	child.Freeze(p.process, false)
	p.failure = json.NewEncoder(p.orders).Encode(o)
	if p.failure == nil {
		p.failure = p.receive(&t)
	}
	return t, p.ready(ctx)
}
