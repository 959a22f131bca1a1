#!/usr/bin/env bash
# Runs a program with the stand-in as its driver and its NCCL. Usage: with.sh STANDIN_DIR PROGRAM [ARGUMENTS]
set -euo pipefail
LD_PRELOAD="$("${CXX:-g++}" -print-file-name=libasan.so) $("${CXX:-g++}" -print-file-name=libstdc++.so)" \
  LD_LIBRARY_PATH=$1 ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:quarantine_size_mb=32 \
  TREEPO_NCCL=$1/libnccl.so.2 TREEPO_TEST_DEVICE=cuda exec "${@:2}"
