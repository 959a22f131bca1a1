// What the forward and the backward kernels of the gated delta rule share. Between them a head has Width
// elements, with zeros for padding.
#pragma once

#include "rows.cuh"

constexpr int None = -1;

struct Run {
  int first, rows, parent, from, to, kept;
};

struct Link {
  int row, state;
};

struct Gates {
  float beta, decay;
};

struct Delta {
  Floats src;
  const float *conv, *aLog, *dtBias;
  float* states;  // of this layer, in state 0
  size_t stateFloats;
  float* mixed;  // [row][query heads, key heads, value heads][width]
  Gates* gates;  // [row][value head]
  Step step;
  int keyHeads, valueHeads, keyDim, valueDim, taps, width;

  INLINE int heads() const { return 2 * keyHeads + valueHeads; }
  INLINE int channels() const { return 2 * keyHeads * keyDim + valueHeads * valueDim; }
  INLINE int dim(int head) const { return head < 2 * keyHeads ? keyDim : valueDim; }
  INLINE int first_channel(int head) const { return min(head, 2 * keyHeads) * (keyDim - valueDim) + head * valueDim; }
  INLINE float* head(int row, int head) const { return mixed + ((size_t)row * heads() + head) * width; }

  // These take a value head.
  INLINE const float* query(int row, int h) const { return head(row, h / (valueHeads / keyHeads)); }
  INLINE const float* key(int row, int h) const { return query(row, h) + keyHeads * width; }
  INLINE const float* value(int row, int h) const { return head(row, 2 * keyHeads + h); }
  INLINE Gates& gates_of(int row, int h) const { return gates[(size_t)row * valueHeads + h]; }
  INLINE float& b(int row, int h) const { return src.row(row)[channels() + valueHeads * valueDim + h]; }
  INLINE float& a(int row, int h) const { return (&b(row, h))[valueHeads]; }

  INLINE float log_decay(int row, int h) const {
    const float x = a(row, h) + dtBias[h];
    return -expf(aLog[h]) * (fmaxf(x, 0) + log1pf(expf(-fabsf(x))));
  }

  INLINE const Run& run(int i) const { return step.at<Run>(step.runs())[i]; }
  INLINE int first_run(int tree) const { return step.at<int>(step.trees())[tree]; }

  INLINE float* history(int state, int age) const { return states + state * stateFloats + age * channels(); }
  INLINE int state_stride() const { return round_up(valueDim, 32); }

  // A value head's matrix, [keyDim][state_stride]; or null.
  INLINE float* matrix(int state, int h) const {
    return state == None ? nullptr : history(state, 0) + round_up((taps - 1) * channels(), 32) + h * keyDim * state_stride();
  }

  // A channel's input, so many tokens before a row.
  INLINE float input(int row, int age, int channel) const {
    for (; age > 0; age--) {
      const Link link = step.at<Link>(step.links())[row];
      if (link.row == None) return link.state == None ? 0 : history(link.state, age - 1)[channel];
      row = link.row;
    }
    return src.row(row)[channel];
  }
};

// A warp's share of a head of a row, from its convolution up to its scaling.
struct Mixed {
  float sums[4], x[4];
  float inverse, factor = 1;  // of its length; and what x is to be multiplied by

  INLINE Mixed(const Delta& d, int row, int head) {
    float squares = 0;
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const int i = lane_index() + 32 * j, channel = d.first_channel(head) + i;
      sums[j] = 0;
      for (int tap = 0; tap < d.taps && i < d.dim(head); tap++) sums[j] = fmaf(d.conv[channel * d.taps + tap], d.input(row, d.taps - 1 - tap, channel), sums[j]);
      x[j] = sums[j] * sigmoid(sums[j]);
      squares = fmaf(x[j], x[j], squares);
    }
    inverse = 1 / sqrtf(fold_lanes<32>(squares, Sum()) + 1e-6f);
    if (head < 2 * d.keyHeads) factor = head < d.keyHeads ? inverse / sqrtf((float)d.keyDim) : inverse;
  }
};

// A Line is a column of a state, or a row. Lines never meet. Registers cannot hold a long one, so
// neighbouring lanes share it, each with every Lanes-th group of four elements.
template <int Width> struct Line {
  static constexpr int Own = 32, Lanes = Width / Own;
  float s[Own];

  INLINE static int index() { return blockIdx.y % Lanes * Own + threadIdx.x / Lanes; }
  INLINE static int head() { return blockIdx.y / Lanes; }
  INLINE static bool leads() { return threadIdx.x % Lanes == 0; }
  INLINE static int element(int i) { return (i / 4 * Lanes + threadIdx.x % Lanes) * 4 + i % 4; }

  // It takes so many elements, or none from null, and zeros after them.
  INLINE void load(const float* from, int stride, int count) {
#pragma unroll
    for (int i = 0; i < Own; i++) s[i] = from && element(i) < count ? from[element(i) * stride] : 0;
  }

  INLINE void store(float* to, int stride, int count) const {
#pragma unroll
    for (int i = 0; i < Own; i++)
      if (element(i) < count) to[element(i) * stride] = s[i];
  }

  INLINE float dot(const float* probe) const {
    float4 sum = {0, 0, 0, 0};
#pragma unroll
    for (int i = 0; i < Own; i += 4) {
      const float4 p = *(const float4*)(probe + element(i));
      sum = {fmaf(s[i], p.x, sum.x), fmaf(s[i + 1], p.y, sum.y), fmaf(s[i + 2], p.z, sum.z), fmaf(s[i + 3], p.w, sum.w)};
    }
    return fold_lanes<Lanes>(sum.x + sum.y + (sum.z + sum.w), Sum());
  }

  // Sets it to itself times decay, plus x times by.
  INLINE void update(float decay, const float* x, float by) {
#pragma unroll
    for (int i = 0; i < Own; i += 4) {
      const float4 v = *(const float4*)(x + element(i));
      s[i] = fmaf(v.x, by, s[i] * decay), s[i + 1] = fmaf(v.y, by, s[i + 1] * decay);
      s[i + 2] = fmaf(v.z, by, s[i + 2] * decay), s[i + 3] = fmaf(v.w, by, s[i + 3] * decay);
    }
  }
};
