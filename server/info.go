package server

import (
	"strings"

	"github.com/valyala/fasthttp"

	"treepo/internal/rollout/episode"
	"treepo/sampling"
	"treepo/server/internal/httpx"
)

func (s *Server) models(c *fasthttp.RequestCtx) error {
	return httpx.WriteJSON(c, modelList{Object: "list", Data: []modelCard{s.card}})
}

func (s *Server) model(c *fasthttp.RequestCtx) error {
	// A folder's name starts with a slash, which the URL's path has merged with the one before it.
	name := strings.TrimPrefix(string(c.Path()), modelPath)
	if strings.Trim(name, "/") != strings.Trim(s.options.ServedModelName, "/") {
		return s.checkModel(name)
	}
	return httpx.WriteJSON(c, s.card)
}

// checkModel accepts the served model's name, or no name.
func (s *Server) checkModel(name string) error {
	if name == "" || name == s.options.ServedModelName || episode.StoreOf(s).Adopted {
		return nil
	}
	unknown := httpx.Errorf(fasthttp.StatusNotFound, "model %.100q is not served here; use %q",
		name, s.options.ServedModelName)
	unknown.Param = "model"
	return unknown.WithCode("model_not_found")
}

func (s *Server) health(c *fasthttp.RequestCtx) error {
	if err := s.engine.Err(); err != nil {
		return httpx.Errorf(fasthttp.StatusServiceUnavailable, "%v; restart the server", err)
	}
	return httpx.WriteJSON(c, map[string]string{"status": "ok"})
}

// serverInfo has the names that sglang-router reads.
type serverInfo struct {
	ServedModelName string `json:"served_model_name"`
	ModelPath       string `json:"model_path"`
	Device          string `json:"device"`
	Precision       string `json:"precision" help:"bf16 or int8"`
	Numerics        string `json:"numerics" help:"equal on two servers exactly if their devices and precisions give the same bits"`
	MaxModelLen     int    `json:"max_model_len"`
	state
	VLLMConfig vllmConfig `json:"vllm_config"`
}

// vllmConfig is the part of vLLM's config that TRL's trainers read.
type vllmConfig struct {
	ModelConfig struct {
		DType              string `json:"dtype"`
		LogprobsMode       string `json:"logprobs_mode"`
		ReturnSamplingMask bool   `json:"return_sampling_mask"`
	} `json:"model_config"`
	WeightTransferConfig struct {
		Backend string `json:"backend"`
	} `json:"weight_transfer_config"`
	// LoRAConfig is null, since vLLM's routes for loading an adapter are not served. TRL then merges its adapter.
	LoRAConfig *struct{} `json:"lora_config"`
}

func (s *Server) info(c *fasthttp.RequestCtx) error {
	name, e := s.options.ServedModelName, s.engine.Info()
	mode, _ := s.options.LogprobsMode.Resolve(sampling.Raw) // New has checked it
	var config vllmConfig
	config.ModelConfig.DType, config.ModelConfig.LogprobsMode = "torch.bfloat16", string(mode)+"_logprobs"
	config.WeightTransferConfig.Backend = "nccl"
	return httpx.WriteJSON(c,
		serverInfo{name, name, e.Device, e.Precision, e.Numerics, e.MaxModelLen, s.stateNow(), config})
}
