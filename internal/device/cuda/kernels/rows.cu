// The forward operations that treat each row by itself. blockIdx.x is the row.
#include "rows.cuh"

KERNEL(embed, 256, Floats dst, Tiles table, Step step) {
  take_turn();
  EACH_CHUNK(c, dst) store_chunk(dst, blockIdx.x, c, load_chunk(table, step.row(blockIdx.x).token, c));
}

KERNEL(angles, 64, Floats dst, const float* frequencies, float gain, Step step) {
  take_turn();
  const int half = dst.columns / 2;
  for (int i = threadIdx.x; i < half; i += blockDim.x) {
    // The angle is rounded to float32 first, as it was when the model was trained.
    const double halfTurns = (double)((float)step.row(blockIdx.x).position * frequencies[i]) * 0.3183098861837907;
    dst.row(blockIdx.x)[i] = (float)cospi(halfTurns) * gain;
    dst.row(blockIdx.x)[half + i] = (float)sinpi(halfTurns) * gain;
  }
}

// One block has the whole row. delta may have no data.
KERNEL(add_norm, 1024, Tiles dst, Floats sum, Floats residual, Floats delta, Norm norm) {
  take_turn();
  const int r = blockIdx.x;
  float squares = 0;
  EACH_CHUNK(c, sum) {
    Chunk v = load_chunk(residual, r, c);
    const Chunk added = delta.data ? load_chunk(delta, r, c) : Chunk{};
#pragma unroll
    for (int i = 0; i < 8; i++) {
      v.x[i] += added.x[i];
      squares = fmaf(v.x[i], v.x[i], squares);
    }
    store_chunk(sum, r, c, v);
  }
  const float inverse = norm.inverse_rms(fold_block(squares, Sum()), sum.columns);
  EACH_CHUNK(c, sum) {
    Chunk v = load_chunk(sum, r, c);
    const Chunk weight = load_chunk(norm.weight, c, sum.columns);
#pragma unroll
    for (int i = 0; i < 8; i++) v.x[i] = v.x[i] * inverse * (weight.x[i] + norm.offset);
    store_chunk(dst, r, c, v);
  }
}

// A warp has one head of the row.
KERNEL(head_norm, 256, Floats dst, Floats src, Norm norm, int dim) {
  take_turn();
  const int first = (blockIdx.y * (blockDim.x / 32) + warp_index()) * dim;
  if (first >= src.columns) return;
  const float* x = src.row(blockIdx.x) + first;
  float squares = 0;
  for (int i = lane_index(); i < dim; i += 32) squares = fmaf(x[i], x[i], squares);
  const float inverse = norm.inverse_rms(fold_lanes<32>(squares, Sum()), dim);
  for (int i = lane_index(); i < dim; i += 32) dst.row(blockIdx.x)[first + i] = x[i] * inverse * (norm.weight[i] + norm.offset);
}

KERNEL(glu, 256, int activation, Tiles dst, Floats gateUp) {
  take_turn();
  const float* row = gateUp.row(blockIdx.x);
  EACH_CHUNK(c, dst) {
    Chunk gate = load_chunk(row, c, dst.columns);
    const Chunk up = load_chunk(row + dst.columns, c, dst.columns);
#pragma unroll
    for (int i = 0; i < 8; i++) gate.x[i] = Activated(activation, gate.x[i]).value * up.x[i];
    store_chunk(dst, blockIdx.x, c, gate);
  }
}
