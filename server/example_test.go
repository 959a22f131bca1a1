package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"treepo/bench"
	"treepo/engine"
	"treepo/server"
)

func Example() {
	// A model of random weights stands for one such as "HuggingFaceTB/SmolLM2-135M-Instruct".
	model, _ := os.MkdirTemp("", "model")
	defer os.RemoveAll(model)
	if err := bench.WriteShape(model, "tiny"); err != nil {
		panic(err)
	}

	ctx := context.Background()
	e, err := engine.Open(ctx, engine.Options{Model: model, Device: "cpu", KVCacheMemory: 1 << 20})
	if err != nil {
		panic(err)
	}
	defer e.Close()
	s, err := server.New(e, server.DefaultOptions())
	if err != nil {
		panic(err)
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go func() { _ = s.Serve(l) }()
	defer func() { _ = s.Shutdown(ctx) }()

	body := strings.NewReader(`{"prompt": "Hello", "max_tokens": 4, "ignore_eos": true}`)
	response, err := http.Post("http://"+l.Addr().String()+"/v1/completions", "application/json", body)
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	var completion struct {
		Usage struct {
			Tokens int `json:"completion_tokens"`
		}
	}
	err = json.NewDecoder(response.Body).Decode(&completion)
	fmt.Println(response.Status, completion.Usage.Tokens, err)
	// Output: 200 OK 4 <nil>
}
