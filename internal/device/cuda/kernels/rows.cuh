// The formulas that the forward and the backward row kernels have in common.
#pragma once

#include "step.cuh"

struct Norm {
  const float* weight;  // null for none
  float* terms;         // where rotate_back leaves those of the weight's gradient
  float epsilon;
  int unused;

  INLINE float inverse_rms(float squares, int count) const { return 1 / sqrtf(squares / count + epsilon); }
};

INLINE float sigmoid(float x) { return 1 / (1 + power_of_two(-x * Log2E)); }

// A Head is a warp's share of a query, key or value: each lane has up to two of the pairs that
// RoPE turns, which are element i and element i + half.
struct Head {
  float x[2], y[2];
  int half;

  INLINE static Head load(const float* from, int dim) {
    Head h{{}, {}, dim / 2};
    h.each([&](int j, int i) { h.x[j] = from[i], h.y[j] = from[i + h.half]; });
    return h;
  }

  template <class Use> INLINE void each(Use use) const {
#pragma unroll
    for (int j = 0; j < 2; j++)
      if (lane_index() + 32 * j < half) use(j, lane_index() + 32 * j);
  }

  INLINE void store(float* to) const {
    each([&](int j, int i) { to[i] = x[j], to[i + half] = y[j]; });
  }

  INLINE float dot(const Head& h) const { return fold_lanes<32>(x[0] * h.x[0] + y[0] * h.y[0] + x[1] * h.x[1] + y[1] * h.y[1], Sum()); }

  INLINE Head times(float by, const Head& h) const { return {{x[0] * by * h.x[0], x[1] * by * h.x[1]}, {y[0] * by * h.y[0], y[1] * by * h.y[1]}, half}; }

  // turn holds cosines and then sines. A direction of -1 turns back.
  INLINE void rotate(const Head& turn, float direction) {
#pragma unroll
    for (int j = 0; j < 2; j++) {
      const float cos = turn.x[j], sin = direction * turn.y[j], first = x[j];
      x[j] = first * cos - y[j] * sin;
      y[j] = y[j] * cos + first * sin;
    }
  }
};
