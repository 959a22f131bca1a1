package server_test

import (
	"context"
	"log"
	"net"

	"treepo/engine"
	"treepo/server"
)

func Example() {
	e, err := engine.Open(context.Background(), engine.Options{Model: "HuggingFaceTB/SmolLM2-135M-Instruct"})
	if err != nil {
		log.Fatal(err)
	}
	s, err := server.New(e, server.DefaultOptions())
	if err != nil {
		log.Fatal(err)
	}
	l, err := net.Listen("tcp", "127.0.0.1:8000")
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(s.Serve(l))
}
