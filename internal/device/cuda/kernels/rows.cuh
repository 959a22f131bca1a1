// The formulas that the forward and the backward row kernels have in common.
#pragma once

#include "step.cuh"

struct Norm {
  const float* weight;  // null for none
  float* terms;         // where rotate_back leaves those of the weight's gradient
  float epsilon;
  float offset;  // is added to the weight

  INLINE float inverse_rms(float squares, int count) const { return 1 / sqrtf(squares / count + epsilon); }
};

INLINE float sigmoid(float x) { return 1 / (1 + power_of_two(-x * Log2E)); }

enum Activation { SiLU, GELU, Sigmoid };

// An activation's value at x, and its slope.
struct Activated {
  float value, slope;

  INLINE Activated(int activation, float x) {
    constexpr float Linear = 1.5957691216f, Cubic = 0.044715f * Linear;  // GELU is x sigmoid(Linear x + Cubic x^3)
    const float s = sigmoid(activation == GELU ? x * (Linear + Cubic * x * x) : x);
    value = activation == Sigmoid ? s : x * s;
    slope = activation == Sigmoid ? (1 - s) * s : (1 - s) * value * (activation == GELU ? Linear + 3 * Cubic * x * x : 1) + s;
  }
};

// A Head is a warp's share of a query, key or value: each lane has up to four pairs of elements. RoPE turns the
// first pairs, which are element i and element i + turned. The elements after those are paired likewise.
struct Head {
  static constexpr int Pairs = 4;
  float x[Pairs], y[Pairs];
  int half, turned;

  INLINE static Head load(const float* from, int dim, int turned, float offset = 0) {
    Head h{{}, {}, dim / 2, turned};
    h.each([&](int j, int first, int second) { h.x[j] = from[first] + offset, h.y[j] = from[second] + offset; });
    return h;
  }

  template <class Use> INLINE void each(Use use) const {
#pragma unroll
    for (int j = 0; j < Pairs; j++) {
      const int i = lane_index() + 32 * j;
      if (i < half) use(j, i < turned ? i : i + turned, i + (i < turned ? turned : half));
    }
  }

  INLINE void store(float* to) const {
    each([&](int j, int first, int second) { to[first] = x[j], to[second] = y[j]; });
  }

  INLINE float dot(const Head& h) const {
    float sum = 0;
#pragma unroll
    for (int j = 0; j < Pairs; j++) sum = sum + x[j] * h.x[j] + y[j] * h.y[j];
    return fold_lanes<32>(sum, Sum());
  }

  INLINE Head times(float by, const Head& h) const {
    Head product = *this;
#pragma unroll
    for (int j = 0; j < Pairs; j++) product.x[j] = x[j] * by * h.x[j], product.y[j] = y[j] * by * h.y[j];
    return product;
  }

  // angles holds cosines and then sines. A direction of -1 turns back.
  INLINE void rotate(const float* angles, float direction) {
    each([&](int j, int first, int second) {
      if (first >= turned) return;
      const float cos = angles[first], sin = direction * angles[second], before = x[j];
      x[j] = before * cos - y[j] * sin;
      y[j] = y[j] * cos + before * sin;
    });
  }
};
