MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
VENV := .cache/venv
PYTHON := $(VENV)/bin/python
GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
KERNEL := internal/device/cpu/kernel

.PHONY: build demo test test-go test-bf16 test-python lint bench learning

build:
	CGO_ENABLED=0 go build -o bin/treepo ./cmd/treepo

demo: build
	examples/demo.sh bin/treepo

test: test-go test-bf16 test-python

test-go:
	go test -race -timeout 15m ./...

# Runs the bf16 kernels on any AVX-512 CPU, with VDPBF16PS spelt out in other instructions.
test-bf16:
	mkdir -p .cache/bf16
	go run -C $(KERNEL)/gen . -emulate-bf16 -pkg kernel -out $(CURDIR)/.cache/bf16/kernels.s
	sed 's/HasAVX512BF16/HasAVX512F/' $(KERNEL)/bf16_amd64.go >.cache/bf16/detect.go
	echo '{"Replace": {"$(KERNEL)/kernels_amd64.s": ".cache/bf16/kernels.s", "$(KERNEL)/bf16_amd64.go": ".cache/bf16/detect.go"}}' >.cache/bf16/overlay.json
	go test -overlay .cache/bf16/overlay.json ./$(KERNEL) ./engine ./internal/learner

test-python: $(VENV)/ready
	$(PYTHON) -m pytest -q

lint: $(VENV)/ready
	go vet ./...
	go vet -C $(KERNEL)/gen .
	go vet -tags fullprecision ./internal/device/...
	GOOS=darwin GOARCH=arm64 go build ./...
	$(GOLANGCI_LINT) run
	cd $(KERNEL)/gen && $(GOLANGCI_LINT) run
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy
	go generate ./$(KERNEL)
	git diff --exit-code $(KERNEL)/kernels_amd64.s $(KERNEL)/kernels_amd64.go

bench: build $(VENV)/ready
	bench/llama_cpp.sh $(PYTHON) $(MODEL) .cache/llama.cpp
	bin/treepo bench --model $(MODEL) --kv-cache-memory 128MiB --llama-cpp .cache/llama.cpp --python $(PYTHON)

learning: build $(VENV)/ready
	bench/learning.sh bin/treepo $(PYTHON) .cache/learning docs

$(VENV)/ready: tests/requirements.txt
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install -q uv
	$(VENV)/bin/uv pip install -q --python $(PYTHON) -r tests/requirements.txt
	touch $@
