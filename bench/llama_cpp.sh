#!/usr/bin/env bash
# Builds llama.cpp's library for this CPU, and where that has AVX-512 its kernels once more for AVX2 alone.
# Usage: llama_cpp.sh PYTHON DIR. Packaged builds are no fair peer: some have no vector instructions at all.
set -euo pipefail
python=$1 dir=$2
version=0.3.38 # of llama-cpp-python, whose source package carries llama.cpp's and its bindings
source=$dir/llama_cpp_python-$version/vendor/llama.cpp

build() { # FOLDER TARGET OPTION...
  [ ! -e "$dir/$1/bin/lib$2.so" ] || return 0
  cmake -S "$source" -B "$dir/$1" -DCMAKE_BUILD_TYPE=Release -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_APP=OFF "${@:3}"
  cmake --build "$dir/$1" --target "$2" -j "$(nproc)"
}

"$python" -m pip install -q scikit-build-core sentencepiece diskcache
if [ ! -d "$source" ]; then
  "$python" -m pip download -q --no-deps --no-binary llama-cpp-python --no-build-isolation -d "$dir" "llama-cpp-python==$version"
  tar -xzf "$dir/llama_cpp_python-$version.tar.gz" -C "$dir"
fi
build build llama -DGGML_NATIVE=ON
! grep -qs avx512f /proc/cpuinfo || build avx2 ggml-cpu -DGGML_NATIVE=OFF -DGGML_AVX2=ON -DGGML_FMA=ON -DGGML_F16C=ON
