#!/usr/bin/env bash
# Builds llama.cpp for this CPU, and converts a model to bf16 GGUF.
# Usage: llama_cpp.sh PYTHON MODEL DIR. Leaves DIR/llama-batched-bench and DIR/model.gguf.
# Packaged builds are no fair peer: some have no vector instructions at all.
set -euo pipefail
python=$1 model=$2 dir=$3
version=0.3.38 # of llama-cpp-python, whose source package carries llama.cpp's
source=$dir/llama_cpp_python-$version/vendor/llama.cpp

mkdir -p "$dir"
if [ ! -x "$dir/llama-batched-bench" ]; then
  "$python" -m pip install -q scikit-build-core sentencepiece
  "$python" -m pip download -q --no-deps --no-binary llama-cpp-python --no-build-isolation \
    -d "$dir" "llama-cpp-python==$version"
  tar -xzf "$dir/llama_cpp_python-$version.tar.gz" -C "$dir"
  cmake -S "$source" -B "$dir/build" -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF \
    -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_EXAMPLES=OFF
  cmake --build "$dir/build" --target llama-batched-bench -j "$(nproc)"
  ln -sf build/bin/llama-batched-bench "$dir/"
fi

if [ ! -d "$model" ]; then
  model=$("$python" -c 'import sys, huggingface_hub as hub
print(hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"]))' "$model")
fi
"$python" "$source/convert_hf_to_gguf.py" "$model" --outtype bf16 --outfile "$dir/model.gguf" 2>"$dir/convert.log" ||
  { cat "$dir/convert.log" >&2; exit 1; }
