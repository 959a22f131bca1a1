// A GPU's threads as fibers on the host, for tests. One block runs at a time, and each of its
// warps as far as it can go before the next, so that a missing barrier gives a wrong result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <new>
#include <string>
#include <type_traits>
#include <vector>

namespace standin {

struct Index {
  unsigned x, y, z;
};

// A lambda that is kept without an allocation, which the sanitizer makes slow.
struct Deferred {
  template <class F> Deferred(F f) : call([](const void* kept) { (*(const F*)kept)(); }) {
    static_assert(sizeof f <= sizeof captured && std::is_trivially_copyable_v<F>);
    new (captured) F(f);
  }
  void operator()() const { call(captured); }

  void (*call)(const void*);
  alignas(8) char captured[32];
};

// Work that the hardware does in the background. Here it is done as late as it may be.
struct Background {
  std::vector<Deferred> work;
  std::vector<size_t> groups;  // where each one that is committed ends
  size_t workDone = 0, groupsDone = 0;

  void clear();
  void commit();
  void await(size_t pending);
};

struct Barrier {
  int arrivals = 0, missing = 0, bytes = 0;
  unsigned phase = 0;
  std::vector<Deferred> copies;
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

// What a kernel copied from the GPU's memory before it waited for the kernel before it.
struct EarlyRead {
  const void* from;
  std::vector<char> bytes;
};

// Runs each thread of a launch up to await_previous, and returns what they copied. Called before the kernels
// that the launch may overlap have run, it gives the oldest values that the hardware could have read.
std::vector<EarlyRead> rehearse(const Launch& launch);

// Fails if the kernels in between have changed what the rehearsal read.
void require_unchanged(const Launch& launch, const std::vector<EarlyRead>& reads);

void note_copy(const void* from, size_t bytes);
void await_previous_kernel();

}  // namespace standin
