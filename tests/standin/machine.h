// A GPU's threads as fibers on the host, for tests. One block runs at a time, and each of its
// warps as far as it can go before the next, so that a missing barrier gives a wrong result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace standin {

struct Index {
  unsigned x, y, z;
};

// Work that the hardware does in the background. Here it is done as late as it may be.
struct Background {
  std::vector<std::function<void()>> open;
  std::deque<std::vector<std::function<void()>>> committed;

  void commit();
  void await(size_t pending);
};

struct Barrier {
  int arrivals = 0, missing = 0, bytes = 0;
  unsigned phase = 0;
  std::vector<std::function<void()>> copies;
};

struct Thread {
  Index index;
  Background copies, matmuls;
};

struct Block {
  Index index, threads, grid;
  char* shared;
  size_t sharedBytes;
  std::map<const void*, Barrier> barriers;
  bool awaitedPrevious;
};

extern Thread* thread;
extern Block block;

// Ends the process: the kernel or its caller has broken a rule.
[[noreturn]] void fail(const std::string& what);

void wait_for_block();
void wait_while(const unsigned& word, unsigned value);

// Each lane of the warp gives up to 32 bytes, and gets those of all.
using Lanes = const unsigned char (*)[32];
Lanes exchange(const void* own, size_t bytes);

struct Kernel {
  std::string name;
  unsigned mostThreads;
  size_t argumentBytes;
  std::function<void(const char*)> body;
  size_t mostSharedBytes = 48 << 10;
};

std::map<std::string, Kernel>& kernels();

struct Launch {
  const Kernel* kernel;
  Index grid, threads;
  size_t sharedBytes;
  std::vector<char> arguments;
};

void run(const Launch& launch);

}  // namespace standin
