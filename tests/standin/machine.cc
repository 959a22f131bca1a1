#include "machine.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace standin {

Thread* thread;
Block block;

namespace {

constexpr size_t StackBytes = 256 << 10;

// swapcontext makes a system call, and the sanitizer slows it further.
#ifdef __x86_64__
using Context = void*;
extern "C" void switch_context(Context* from, Context* to);
asm(R"(.text
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret)");

void make_context(Context* context, char* stack, void (*entry)()) {
  void** top = (void**)(stack + StackBytes) - 2;
  *top = (void*)entry;
  *context = top - 6;
}
#else
using Context = ucontext_t;
void switch_context(Context* from, Context* to) { swapcontext(from, to); }

void make_context(Context* context, char* stack, void (*entry)()) {
  getcontext(context);
  context->uc_stack = {stack, 0, StackBytes};
  makecontext(context, entry, 0);
}
#endif

struct Fiber : Thread {
  Context context;
  char* stack;
  bool done;
  const unsigned* word;  // it waits while this is value
  unsigned value;
  char* deepest;  // about where its stack ends while it waits
};

struct Gate {
  unsigned arrived, round;
};

struct Warp : Gate {
  unsigned char lanes[2][32][32];
};

Fiber fibers[1024];
Warp warps[32];
Gate blockGate;
unsigned live;
const Launch* launch;
bool backwards;
std::vector<EarlyRead>* rehearsal;  // null in a real run

Context host;

// The sanitizer is not told of the switches. It finds the same faults, and its reports only lack the callers.
void yield() {
  switch_context(&static_cast<Fiber*>(thread)->context, &host);
}

void open_if_full(Gate& gate, unsigned threads) {
  if (gate.arrived == threads) gate.arrived = 0, gate.round++;
}

void pass(Gate& gate, unsigned threads) {
  const unsigned round = gate.round;
  gate.arrived++;
  open_if_full(gate, threads);
  wait_while(gate.round, round);
}

void fiber_main() {
  for (;; yield()) {
    launch->kernel->body(launch->arguments.data());
    static_cast<Fiber*>(thread)->done = true;
    open_if_full(blockGate, --live);
  }
}

bool resume(Fiber& f) {
  if (f.done || (f.word && *f.word == f.value)) return false;
  f.word = nullptr;
  thread = &f;
  switch_context(&host, &f.context);
  return true;
}

bool run_warp(unsigned warp) {
  bool moved = false;
  for (bool again = true; again; moved |= again) {
    again = false;
    for (unsigned lane = 0; lane < 32; lane++) again |= resume(fibers[32 * warp + (backwards ? 31 - lane : lane)]);
  }
  return moved;
}

// Drops the threads that a rehearsal has left waiting, with the sanitizer's marks on their stacks.
void abandon_block() {
  for (unsigned t = 0; t < block.threads.x; t++) {
    Fiber& f = fibers[t];
    if (f.done) continue;
    __asan_unpoison_memory_region(f.deepest, f.stack + StackBytes - f.deepest);
    make_context(&f.context, f.stack, fiber_main);
    f.word = nullptr;
    f.matmuls.clear();
    warps[t / 32].arrived = 0;
  }
  blockGate.arrived = 0;
}

void run_block() {
  memset(block.shared, 0xff, block.sharedBytes);  // NaNs
  block.barriers.clear();
  live = block.threads.x;
  for (unsigned t = 0; t < live; t++) {
    Fiber& f = fibers[t];
    if (!f.stack) {
      f.stack = (char*)mmap(nullptr, StackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
      make_context(&f.context, f.stack, fiber_main);
    }
    f.index = {t, 0, 0}, f.done = false;
    f.copies.clear();
  }
  for (const unsigned count = live / 32; live > 0;) {
    bool moved = false;
    for (unsigned w = 0; w < count; w++) moved |= run_warp(backwards ? count - 1 - w : w);
    if (!moved && rehearsal) return abandon_block();
    if (!moved) fail("deadlock: threads wait for others that have left, or wait elsewhere");
  }
}

void begin(const Launch& l) {
  launch = &l;
  block.grid = l.grid, block.threads = l.threads, block.sharedBytes = l.sharedBytes, block.awaitedPrevious = false;
  if (posix_memalign((void**)&block.shared, 1024, l.sharedBytes)) fail("no memory");
}

void run_block(unsigned index) {
  block.index = {index % block.grid.x, index / block.grid.x, 0};
  run_block();
}

void end() {
  free(block.shared);
  launch = nullptr;
}

}  // namespace

void Background::clear() { work.clear(), groups.clear(), workDone = groupsDone = 0; }
void Background::commit() { groups.push_back(work.size()); }

void Background::await(size_t pending) {
  for (; groups.size() - groupsDone > pending; groupsDone++)
    while (workDone < groups[groupsDone]) work[workDone++]();
  if (workDone == work.size() && groupsDone == groups.size()) clear();
}

void fail(const std::string& what) {
  fprintf(stderr, "stand-in: %s%s\n", launch ? (launch->kernel->name + ": ").c_str() : "", what.c_str());
  _exit(1);
}

void wait_while(const unsigned& word, unsigned value) {
  if (word != value) return;
  auto* f = static_cast<Fiber*>(thread);
  f->word = &word, f->value = value, f->deepest = (char*)__builtin_frame_address(0);
  yield();
}

void await_previous_kernel() {
  static const unsigned forever = 0;
  block.awaitedPrevious = true;
  if (rehearsal) wait_while(forever, 0);
}

void note_copy(const void* from, size_t bytes) {
  if (rehearsal) rehearsal->push_back({from, {(const char*)from, (const char*)from + bytes}});
}

void wait_for_block() { pass(blockGate, live); }

Lanes exchange(const void* own, size_t bytes) {
  Warp& warp = warps[thread->index.x / 32];
  auto* lanes = warp.lanes[warp.round % 2];
  memcpy(lanes[thread->index.x % 32], own, bytes);
  pass(warp, 32);
  return lanes;
}

std::map<std::string, Kernel>& kernels() {
  static std::map<std::string, Kernel> all;
  return all;
}

// Blocks, warps and lanes run in one order or the other, by a coin that is the same in every run.
void run(const Launch& l) {
  static unsigned coin = 1;
  auto toss = [] { return (coin = coin * 1664525 + 1013904223) >> 31; };
  begin(l);
  const bool lastFirst = toss();
  for (unsigned i = 0, count = l.grid.x * l.grid.y; i < count; i++) {
    backwards = toss();
    run_block(lastFirst ? count - 1 - i : i);
  }
  if (!block.awaitedPrevious) fail("it may start early, and never waits for the kernel before");
  end();
}

// For speed, the first block stands for all if it copies nothing.
std::vector<EarlyRead> rehearse(const Launch& l) {
  std::vector<EarlyRead> reads;
  rehearsal = &reads;
  begin(l);
  for (unsigned i = 0; i < l.grid.x * l.grid.y && (i == 0 || !reads.empty()); i++) run_block(i);
  end();
  rehearsal = nullptr;
  return reads;
}

void require_unchanged(const Launch& l, const std::vector<EarlyRead>& reads) {
  for (const EarlyRead& read : reads)
    if (memcmp(read.from, read.bytes.data(), read.bytes.size()))
      fail(l.kernel->name + ": before its wait, it reads what an unfinished kernel writes");
}

}  // namespace standin
