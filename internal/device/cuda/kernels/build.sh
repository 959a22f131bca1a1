#!/usr/bin/env bash
# Compiles the kernels for Ampere, Hopper and Blackwell, with PTX for later GPUs. A warning or a register
# spill is an error. Usage: build.sh NVCC OUT.fatbin [nvcc flags]
set -euo pipefail
nvcc=$(realpath "$1") out=$(realpath "$2")
cd "$(dirname "$0")"
"$nvcc" -fatbin -std=c++17 -O3 -fmad=false -Werror all-warnings -Xptxas -warn-spills,-Werror -Xfatbin -compress-all --threads 2 \
  -gencode 'arch=compute_80,code=[sm_80,sm_100,sm_120,compute_80]' -gencode arch=compute_90a,code=sm_90a "${@:3}" -o "$out" kernels.cu
