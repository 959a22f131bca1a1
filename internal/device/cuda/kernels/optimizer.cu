// The gradient's norm, and AdamW. A parameter's float32 slots have zeros for padding.
#include "base.cuh"

// Each block leaves one sum, for the host to add in order.
KERNEL(sum_squares, 256, double* sums, const float4* x, size_t count) {
  take_turn();
  double sum = 0;
  for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (size_t)gridDim.x * blockDim.x) {
    const float4 v = x[i];
    sum += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
  sum = fold_block(sum, Sum());
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

struct Adam {
  float scale;  // of the gradient
  float beta1, rest1, beta2, rest2;
  float root, epsilon;  // the step's divisor is sqrt(variance) * root + epsilon
  float decay, length;

  INLINE void update(float& weight, float gradient, float& mean, float& variance) const {
    const float g = gradient * scale;
    mean = mean * beta1 + g * rest1;
    variance = variance * beta2 + g * g * rest2;
    weight = weight * decay - mean / (sqrtf(variance) * root + epsilon) * length;
  }
};

// Updates a matrix, or else the vector if there is one. The masters and the moments may be in the
// host's memory: each crosses the bus once in each direction. A block counts the served weights that it changed.
KERNEL(adamw, 256, double* changes, Tiles matrix, float4* vector, float4* masters, float4* gradients, float4* means, float4* variances, Adam adam) {
  take_turn();
  const unsigned across = matrix.stride() / 4;
  int changed = 0;
  for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < (size_t)matrix.rows * across; i += (size_t)gridDim.x * blockDim.x) {
    float4 w = masters[i], m = means[i], v = variances[i];
    const float4 g = gradients[i];
    adam.update(w.x, g.x, m.x, v.x);
    adam.update(w.y, g.y, m.y, v.y);
    adam.update(w.z, g.z, m.z, v.z);
    adam.update(w.w, g.w, m.w, v.w);
    masters[i] = w, means[i] = m, variances[i] = v, gradients[i] = {0, 0, 0, 0};

    const uint2 now = {round_pair(w.x, w.y), round_pair(w.z, w.w)};
    uint2 before;
    if (vector) {
      before = {round_pair(vector[i].x, vector[i].y), round_pair(vector[i].z, vector[i].w)};
      vector[i] = {widen(now.x), widen(now.x >> 16), widen(now.y), widen(now.y >> 16)};
    } else {
      uint2* served = (uint2*)matrix.at(i / across, i % across * 4);
      before = *served;
      *served = now;
    }
    const unsigned low = before.x ^ now.x, high = before.y ^ now.y;
    changed += (low << 16 != 0) + (low >> 16 != 0) + (high << 16 != 0) + (high >> 16 != 0);
  }
  changed = fold_block(changed, Sum());
  if (threadIdx.x == 0) changes[blockIdx.x] = changed;
}
