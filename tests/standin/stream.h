// What the stand-in for NCCL needs of the one for the driver.
#pragma once

#include <functional>

struct CUstream_st;

namespace standin {

void require_context();

// Adds work on the GPU's memory that may depend on another process. It is tried until it returns true.
void enqueue_wait(CUstream_st* stream, const void* memory, size_t bytes, std::function<bool()> attempt);

}  // namespace standin
