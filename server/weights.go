package server

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/sampling"
	"treepo/server/internal/httpx"
)

// weightsQuery is the query of /v1/weights.
type weightsQuery struct {
	Update        string      `json:"update" help:"any name, the same for all the parts of one update"`
	Commit        bool        `json:"commit" help:"this is the last part, which may be empty; false only keeps it"`
	Mode          engine.Mode `json:"mode" help:"what becomes of running requests: wait, abort or keep"`
	WeightVersion int64       `json:"weight_version" help:"the number for these weights; 0 takes the next"`
	LoRAAlpha     float64     `json:"lora_alpha" help:"of an adapter among the tensors"`
	UseRSLoRA     bool        `json:"use_rslora" help:"of that adapter"`
}

func defaultWeightsQuery() weightsQuery { return weightsQuery{Commit: true, Mode: engine.Wait} }

// weightsRequest is the body that takes the place of tensors.
type weightsRequest struct {
	modelField
	Path string `json:"path" help:"a folder under --weights-dir that transformers or PEFT saved"`
}

type weightsResponse struct {
	WeightVersion int64 `json:"weight_version"`
}

func (s *Server) setWeights(c *fasthttp.RequestCtx) (err error) {
	q := defaultWeightsQuery()
	if err := httpx.DecodeQuery(c, &q); err != nil {
		return err
	}
	switch {
	case q.Mode.Validate() != nil:
		return q.Mode.Validate()
	case q.WeightVersion < 0 || q.WeightVersion > 1<<53:
		return sampling.Invalid("weight_version", "is %d; use 1 to 2^53, or 0 for the next", q.WeightVersion)
	case !q.Commit && q.Update == "":
		return sampling.Invalid("update", "is missing; give all the parts one name")
	}
	in := &s.inbox
	err = in.enter(func() error {
		if q.Mode == engine.Abort { // the push before it may be waiting for the running requests
			return cause(s.life, s.engine.AbortAll(s.life))
		}
		return context.Cause(s.life)
	})
	if err != nil {
		return err
	}
	defer in.leave()
	if !in.holds(q.Update) {
		in.open(q.Update, s.engine)
	}
	w := in.weights
	if q.LoRAAlpha != 0 {
		w.LoRAAlpha, w.RSLoRA = q.LoRAAlpha, q.UseRSLoRA
	}
	err = s.receive(c, w)
	if err == nil && !q.Commit {
		in.keep()
		return httpx.WriteJSON(c, weightsResponse{s.engine.Stats().WeightVersion})
	}
	defer in.drop()
	if err != nil {
		return err
	}
	return s.whileConnected(c, func(ctx context.Context) error {
		version, err := s.engine.SetWeights(ctx, w, q.WeightVersion, q.Mode)
		if err != nil {
			return err
		}
		return httpx.WriteJSON(c, weightsResponse{version})
	})
}

// receive tells tensors from JSON by their eighth byte, the top of a header's length, which no text has.
func (s *Server) receive(c *fasthttp.RequestCtx, w *engine.Weights) error {
	defer s.inbox.uploading.Store(false)
	body := bufio.NewReader(upload{s.bodies.Stream(c), &s.inbox})
	start, err := body.Peek(8)
	switch {
	case len(start) == 0 && errors.Is(err, io.EOF) && c.Request.Header.ContentLength() <= 0:
		return nil
	case !bytes.HasPrefix(bytes.TrimLeft(start, "\ufeff \t\r\n"), []byte("{")) || len(start) == 8 && start[7] == 0:
		return w.Read(body)
	}
	var r weightsRequest
	text, err := s.bodies.ReadStream(c, body)
	if err == nil {
		err = s.decodeBody(text, &r, nil)
	}
	if err != nil {
		return err
	}
	return s.readFolder(r.Path, w)
}

// readFolder follows no path or link out of the weights' folder.
func (s *Server) readFolder(path string, w *engine.Weights) error {
	if s.options.WeightsDir == "" {
		return &httpx.Error{
			Status: fasthttp.StatusForbidden, Param: "path",
			Message: "path needs a server that was started with --weights-dir; do that, or send the tensors",
		}
	}
	top, err := filepath.Abs(s.options.WeightsDir)
	if err != nil {
		return err
	}
	inner := path
	if filepath.IsAbs(path) {
		inner, _ = filepath.Rel(top, path)
	}
	if !filepath.IsLocal(inner) {
		return sampling.Invalid("path", "is %.200q; name a folder under --weights-dir", path)
	}
	root, err := os.OpenRoot(top)
	if err == nil {
		defer root.Close()
		root, err = root.OpenRoot(inner)
	}
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return sampling.Invalid("path", "is %.200q, which cannot be opened (%v); name a folder under --weights-dir",
			path, err)
	}
	defer root.Close()
	return w.ReadFolder(root.FS())
}
