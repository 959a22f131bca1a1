// A row of logits as a distribution, and searches in it. A whole block calls each function, and
// every thread gets the result. Nothing is sorted.
#pragma once

#include "step.cuh"

// A Candidate is an id and its logit, packed so that the likelier compares greater, and of two
// equally likely the lower id.
using Candidate = u64;

INLINE Candidate candidate(float logit, unsigned id) {
  const unsigned bits = __float_as_uint(logit);
  return (u64)(bits ^ ((unsigned)((int)bits >> 31) | 1u << 31)) << 32 | ~id;
}
INLINE int id_of(Candidate c) { return ~(unsigned)c; }
INLINE float logit_of(Candidate c) { return __uint_as_float((unsigned)(c >> 32) ^ (c >> 63 ? 1u << 31 : ~0u)); }

// Candidates are listed in whatever order threads find them, so sums over them are in fixed point.
constexpr float FixedOne = 0x1p38f;
INLINE u64 fixed(float x) { return (u64)(x * FixedOne); }

struct SamplerMemory {
  double folds[32];  // fold_block's
  Candidate best[32];
  int count;
};

INLINE SamplerMemory& sampler_memory() { return *(SamplerMemory*)shared_memory(); }

// A Selection is the listed candidates from least up.
struct Selection {
  Candidate* list;
  int count;
  Candidate least;

  template <class Use> INLINE void each(Use use) const {
    for (int i = threadIdx.x; i < count; i += blockDim.x)
      if (list[i] >= least) use(list[i]);
  }

  template <class Measure> INLINE u64 sum(Measure measure) const {
    u64 sum = 0;
    each([&](Candidate c) { sum += measure(c); });
    return fold_block(sum, Sum());
  }

  // Keeps the fewest greatest whose measures reach a positive target, or all if they fall short.
  // It is a quickselect: the pivot is the open candidate whose scrambled bits are greatest.
  template <class Measure> INLINE void narrow(u64 target, Measure measure) {
    constexpr u64 Scramble = 0x9e3779b97f4a7c15, Unscramble = 0xf1de83e19937733d;  // their product is 1
    for (Candidate open = least, end = ~0ull;;) {
      u64 scrambled = 0;
      each([&](Candidate c) { scrambled = c >= open && c < end ? Largest()(scrambled, c * Scramble) : scrambled; });
      const Candidate pivot = fold_block(scrambled, Largest()) * Unscramble;
      if (pivot == 0) return;
      if (Selection{list, count, pivot}.sum(measure) >= target) {
        least = pivot, open = pivot + 1;
      } else {
        end = pivot;
      }
    }
  }

  INLINE void keep_greatest(int n) {
    narrow(n, [](Candidate) { return 1ull; });
  }
};

// The distribution exp((logit - top) * scale) / total. A total of NaN means that there is none.
struct Softmax {
  const float* logits;
  int size;
  float scale, top;
  float ownTop;          // of this thread's ids
  double total, moment;  // sums of the weights, and of each times its logarithm

  // Calls use(logit, id) for this thread's ids.
  template <class Use> INLINE void each(Use use) const {
#pragma unroll 4
    for (int id = 4 * threadIdx.x; id < size; id += 4 * blockDim.x) {
      const float4 v = *(const float4*)(logits + id);
      use(v.x, id);
      if (id + 1 < size) use(v.y, id + 1);
      if (id + 2 < size) use(v.z, id + 2);
      if (id + 3 < size) use(v.w, id + 3);
    }
  }

  INLINE Softmax(const float* logits, int size, float scale) : logits(logits), size(size), scale(scale), ownTop(minus_infinity()) {
    each([&](float x, int) { ownTop = fmaxf(ownTop, x); });
    top = fold_block(ownTop, Largest());
    float sum = 0, weighted = 0;
    each([&](float x, int) { sum += weight(x), weighted += moment_of(x); });
    total = fold_block((double)sum, Sum());
    moment = fold_block((double)weighted, Sum());
  }

  INLINE bool exists() const { return total == total; }
  INLINE float log_weight(float logit) const { return (logit - top) * scale; }
  INLINE float weight(float logit) const { return power_of_two(log_weight(logit) * Log2E); }
  INLINE float moment_of(float logit) const { return weight(logit) * fmaxf(log_weight(logit), -88); }
  INLINE float below(float depth) const { return top - depth / scale; }  // the logit whose weight is exp(-depth)

  INLINE double mass(const Selection& s) const {
    return (double)s.sum([&](Candidate c) { return fixed(weight(logit_of(c))); }) / FixedOne;
  }

  INLINE void keep_mass(Selection& s, double mass) const {
    s.narrow((u64)(mass * FixedOne) + 1, [&](Candidate c) { return fixed(weight(logit_of(c))); });
  }

  // Lists the ids that reach floor and are not masked. It overwrites the list's last selection.
  INLINE Selection collect(Candidate* list, float floor) const {
    floor = fmaxf(floor, -3.4028235e38f);
    int& count = sampler_memory().count;
    __syncthreads();
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    if (ownTop >= floor) each([&](float x, int id) { if (x >= floor) list[atomicAdd(&count, 1)] = candidate(x, id); });
    __syncthreads();
    return {list, count, candidate(floor == 0 ? -0.0f : floor, ~0u)};
  }

  // The k likeliest of those that reach floor. They all reach the k-th greatest of the threads' tops.
  INLINE Selection likeliest(Candidate* list, int k, float floor) const {
    if (k == 1) {
      floor = top;
    } else if (k <= (int)blockDim.x) {
      __syncthreads();
      list[threadIdx.x] = candidate(ownTop, threadIdx.x);
      Selection tops{list, (int)blockDim.x, 0};
      tops.keep_greatest(k);
      floor = fmaxf(floor, logit_of(tops.least));
    }
    Selection s = collect(list, floor);
    s.keep_greatest(k);
    return s;
  }

  // Returns the id at which the cumulative weight of the candidates from least up passes a share u
  // of theirs. Each warp sums a stretch of the ids, and the search goes on in one of those.
  INLINE int invert(double u, Candidate least) const {
    double* sums = sampler_memory().folds;
    const int warps = blockDim.x / 32;
    int first = 0;
    double distance = 0;
    for (int count = size; count > 1;) {
      const int stretch = (count + warps - 1) / warps, end = first + min(count, (warp_index() + 1) * stretch);
      float own = 0;
#pragma unroll 8
      for (int id = first + warp_index() * stretch + lane_index(); id < end; id += 32) own += candidate(logits[id], id) >= least ? weight(logits[id]) : 0;
      const double sum = fold_lanes<32>((double)own, Sum());
      if (lane_index() == 0) sums[warp_index()] = sum;
      __syncthreads();
      for (int w = 0; w < warps && count == size; w++) distance += u * sums[w];
      // Should rounding carry the distance past the end, the last stretch with any weight takes it.
      int chosen = 0;
      double left = distance;
      for (int w = 0; w < warps && left >= 0; w++)
        if (sums[w] > 0) chosen = w, distance = left, left -= sums[w];
      __syncthreads();
      first += chosen * stretch;
      count = min(stretch, count - chosen * stretch);
    }
    return first;
  }
};
