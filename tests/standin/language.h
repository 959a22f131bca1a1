// What the kernels use of CUDA C++, on the host.
#pragma once

#include <math.h>

#include <cstring>
#include <tuple>

#include "machine.h"

#define STANDIN
#define HOPPER 1
#define INLINE inline
#define KERNEL(name, threads, ...)                                           \
  static void name(__VA_ARGS__);                                             \
  static const bool name##_known = standin::declare(#name, threads, name); \
  static void name(__VA_ARGS__)

#define threadIdx (standin::thread->index)
#define blockIdx (standin::block.index)
#define blockDim (standin::block.threads)
#define gridDim (standin::block.grid)

// The undefined-behaviour sanitizer holds each access to these alignments, as the hardware does.
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) int2 { int x, y; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

namespace standin {

template <class T> size_t next_argument(size_t& end) {
  const size_t at = (end + alignof(T) - 1) / alignof(T) * alignof(T);
  end = at + sizeof(T);
  return at;
}

template <class... T> bool declare(const char* name, unsigned threads, void (*kernel)(T...)) {
  size_t bytes = 0;
  (next_argument<T>(bytes), ...);
  kernels()[name] = {name, threads, bytes, [kernel](const char* packed) {
                       size_t end = 0;
                       std::apply(kernel, std::tuple<T...>{*(const T*)(packed + next_argument<T>(end))...});
                     }};
  return true;
}

}  // namespace standin

inline int min(int a, int b) { return a < b ? a : b; }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double standin_sinpi(double x) { return sin(M_PI * fmod(x, 2)); }
#define sinpi standin_sinpi
#define cospi(x) standin_sinpi((x) + 0.5)

inline void __syncthreads() { standin::wait_for_block(); }

template <class T> T __shfl_sync(unsigned, T x, int lane) {
  memcpy(&x, standin::exchange(&x, sizeof x)[lane], sizeof x);
  return x;
}

template <class T> T __shfl_xor_sync(unsigned mask, T x, int distance) { return __shfl_sync(mask, x, threadIdx.x % 32 ^ distance); }

// There is none for floats, whose sum would depend on the order.
inline int atomicAdd(int* to, int x) { return (*to += x) - x; }

#include "instructions.h"
