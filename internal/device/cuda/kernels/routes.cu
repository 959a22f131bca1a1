// A mixture of experts, but for its matmuls. blockIdx.x is the row, unless a kernel says otherwise.
#include "routes.cuh"

// The larger logit has the larger key, and of equal ones the lower expert.
INLINE u64 expert_key(float logit, int expert) {
  const unsigned bits = __float_as_uint(logit + 0.0f);
  return (u64)(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | (0x7fffffff - expert);
}

// A warp's softmax of a row of logits.
struct RouterSoftmax {
  const float* logits;
  float top = minus_infinity(), sum = 0;

  INLINE RouterSoftmax(const float* logits, int experts) : logits(logits) {
    for (int e = lane_index(); e < experts; e += 32) top = fmaxf(top, logits[e]);
    top = fold_lanes<32>(top, Largest());
    for (int e = lane_index(); e < experts; e += 32) sum += weight(e);
    sum = fold_lanes<32>(sum, Sum());
  }

  INLINE float weight(int expert) const { return power_of_two((logits[expert] - top) * Log2E); }
};

// One warp has the row, and lane i keeps its i-th likeliest expert. chosen is the host's.
KERNEL(route, 32, Routes routes, Floats logits, int* chosen) {
  take_turn();
  const int r = blockIdx.x, lane = lane_index();
  const RouterSoftmax softmax(logits.row(r), routes.experts);
  int own = 0;
  u64 last = ~0ull;
  for (int i = 0; i < routes.topK; i++) {
    u64 best = 0;
    for (int e = lane; e < routes.experts; e += 32) {
      const u64 key = expert_key(softmax.logits[e], e);
      if (key < last && key > best) best = key;
    }
    last = fold_lanes<32>(best, Largest());
    if (lane == i) own = 0x7fffffff - (int)(last & 0x7fffffff);
  }
  const float weight = lane < routes.topK ? softmax.weight(own) : 0, kept = fold_lanes<32>(weight, Sum());
  int lower = 0;
  for (int i = 0; i < routes.topK; i++) lower += __shfl_sync(~0u, own, i) < own;
  if (lane >= routes.topK) return;
  chosen[r * routes.topK + lane] = own;
  routes.choices[r * routes.topK + lower] = {own, 0, weight / (routes.normalize ? kept : softmax.sum)};
}

// blockIdx.x is the expert, and a thread has a run of the choices. It leaves the expert's count in starts.
// Shared memory: an int for each thread.
KERNEL(route_rank, 256, Routes routes) {
  take_turn();
  int* counts = (int*)shared_memory();
  const int all = routes.rows * routes.topK, each = (all + blockDim.x - 1) / blockDim.x;
  const int first = min(all, threadIdx.x * each), end = min(all, first + each), expert = blockIdx.x;
  int count = 0, rank = 0;
  for (int i = first; i < end; i++) count += routes.choices[i].expert == expert;
  counts[threadIdx.x] = count;
  __syncthreads();
  for (unsigned t = 0; t < threadIdx.x; t++) rank += counts[t];
  for (int i = first; i < end; i++)
    if (routes.choices[i].expert == expert) routes.choices[i].rank = rank++;
  if (threadIdx.x == blockDim.x - 1) routes.starts[expert] = rank;
}

// One thread turns the counts into starts, and fills the list of bands.
KERNEL(route_bands, 32, Routes routes, int bands) {
  take_turn();
  if (threadIdx.x > 0) return;
  int start = 0, band = 0;
  for (int e = 0; e < routes.experts; e++) {
    const int end = start + round_up(routes.starts[e], GroupAlign);
    routes.starts[e] = start;
    for (int top = start; top < end; top += BandRows) routes.bands[band++] = {e, top, min(end, top + BandRows)};
    start = end;
  }
  routes.starts[routes.experts] = start;
  while (band < bands) routes.bands[band++] = {0, 0, 0};
}

template <class Matrix> INLINE void dispatch(Matrix dst, Matrix src, const Routes& routes) {
  take_turn();
  EACH_CHUNK(c, dst) {
    const Chunk x = load_chunk(src, blockIdx.x, c);
    for (int i = 0; i < routes.topK; i++) store_chunk(dst, routes.place(routes.choice(blockIdx.x, i)), c, x);
  }
}

KERNEL(dispatch_floats, 256, Floats dst, Floats src, Routes routes) { dispatch(dst, src, routes); }
KERNEL(dispatch_tiles, 256, Tiles dst, Tiles src, Routes routes) { dispatch(dst, src, routes); }

// Backward, it adds to dst, and with no weights.
KERNEL(combine, 256, Floats dst, Floats src, Routes routes, int backward) {
  take_turn();
  EACH_CHUNK(c, dst) {
    Chunk sum = backward ? load_chunk(dst, blockIdx.x, c) : Chunk{};
    for (int i = 0; i < routes.topK; i++) {
      const Choice choice = routes.choice(blockIdx.x, i);
      const Chunk x = load_chunk(src, routes.place(choice), c);
#pragma unroll
      for (int j = 0; j < 8; j++) sum.x[j] += x.x[j] * (backward ? 1 : choice.weight);
    }
    store_chunk(dst, blockIdx.x, c, sum);
  }
}

// One warp has the row, and lane i keeps the term of its i-th choice.
KERNEL(combine_back, 32, Floats x, Floats d, Floats logits, Routes routes) {
  take_turn();
  const int r = blockIdx.x, lane = lane_index();
  float own = 0;
  for (int i = 0; i < routes.topK; i++) {
    const Choice choice = routes.choice(r, i);
    float *output = x.row(routes.place(choice)), dot = 0;
    for (int c = lane; c < d.columns; c += 32) {
      dot = fmaf(output[c], d.row(r)[c], dot);
      output[c] = d.row(r)[c] * choice.weight;
    }
    dot = fold_lanes<32>(dot, Sum());
    if (lane == i) own = dot * choice.weight;
  }
  const float mean = fold_lanes<32>(own, Sum());
  const RouterSoftmax softmax(logits.row(r), routes.experts);
  for (int e = lane; e < routes.experts; e += 32) logits.row(r)[e] = routes.normalize ? 0 : -mean * softmax.weight(e) / softmax.sum;
  __syncthreads();
  if (lane < routes.topK) logits.row(r)[routes.choice(r, lane).expert] = own - mean * routes.choice(r, lane).weight;
}
