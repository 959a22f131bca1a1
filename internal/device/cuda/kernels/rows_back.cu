// The gradients of the row operations. blockIdx.x is the row, unless a kernel says otherwise.
#include "rows.cuh"

// Adds each group of src's rows, in order, into one row of dst. blockIdx.x is the group.
KERNEL(sum_rows, 128, Floats dst, Floats src, int groupRows, int add) {
  take_turn();
  const int c = blockIdx.y * blockDim.x + threadIdx.x, first = blockIdx.x * groupRows, end = min(src.rows, first + groupRows);
  if (c >= src.columns) return;
  float sum = 0;
#pragma unroll 8
  for (int r = first; r < end; r++) sum += src.row(r)[c];
  float& to = dst.row(blockIdx.x)[c];
  to = add ? to + sum : sum;
}

// One block has the whole row. It replaces d by the terms of the weight's gradient.
KERNEL(norm_back, 1024, Floats dSum, Floats sum, Floats d, Norm norm) {
  take_turn();
  const int r = blockIdx.x;
  float squares = 0, dot = 0;
  EACH_CHUNK(c, sum) {
    const Chunk x = load_chunk(sum, r, c), dy = load_chunk(d, r, c), weight = load_chunk(norm.weight, c, sum.columns);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      squares = fmaf(x.x[i], x.x[i], squares);
      dot = fmaf(dy.x[i] * (weight.x[i] + norm.offset), x.x[i], dot);
    }
  }
  const float inverse = norm.inverse_rms(fold_block(squares, Sum()), sum.columns);
  const float along = fold_block(dot, Sum()) * inverse * inverse / sum.columns;
  EACH_CHUNK(c, sum) {
    const Chunk x = load_chunk(sum, r, c), weight = load_chunk(norm.weight, c, sum.columns);
    Chunk dy = load_chunk(d, r, c), total = load_chunk(dSum, r, c);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      total.x[i] += (dy.x[i] * (weight.x[i] + norm.offset) - x.x[i] * along) * inverse;
      dy.x[i] *= x.x[i] * inverse;
    }
    store_chunk(dSum, r, c, total);
    store_chunk(d, r, c, dy);
  }
}

// A warp has one head of the row. The terms of the weight's gradient have a row for each head.
KERNEL(head_norm_back, 256, Floats src, Floats d, Norm norm, int dim) {
  take_turn();
  const int head = blockIdx.y * (blockDim.x / 32) + warp_index(), heads = src.columns / dim;
  if (head >= heads) return;
  float *x = src.row(blockIdx.x) + head * dim, *terms = norm.terms + ((size_t)blockIdx.x * heads + head) * round_up(dim, Block);
  const float* dy = d.row(blockIdx.x) + head * dim;
  float squares = 0, dot = 0;
  for (int i = lane_index(); i < dim; i += 32) squares = fmaf(x[i], x[i], squares), dot = fmaf(dy[i] * (norm.weight[i] + norm.offset), x[i], dot);
  const float inverse = norm.inverse_rms(fold_lanes<32>(squares, Sum()), dim), along = fold_lanes<32>(dot, Sum()) * inverse * inverse / dim;
  for (int i = lane_index(); i < dim; i += 32) {
    terms[i] = dy[i] * x[i] * inverse;
    x[i] = (dy[i] * (norm.weight[i] + norm.offset) - x[i] * along) * inverse;
  }
}

KERNEL(glu_back, 256, int activation, Floats gateUp, Floats d) {
  take_turn();
  float *gates = gateUp.row(blockIdx.x), *ups = gates + d.columns;
  for (int c = blockIdx.y * blockDim.x + threadIdx.x; c < d.columns; c += blockDim.x * gridDim.y) {
    const Activated gate(activation, gates[c]);
    const float dy = d.row(blockIdx.x)[c];
    gates[c] = gate.slope * ups[c] * dy;
    ups[c] = gate.value * dy;
  }
}

// A warp has one query or key. The terms of a norm's gradient have a row for each such head.
KERNEL(rotate_back, 256, Floats d, Floats qkv, Floats angles, Norm queryNorm, Norm keyNorm, int heads, int kvHeads, int dim) {
  take_turn();
  const int r = blockIdx.x, head = blockIdx.y * (blockDim.x / 32) + warp_index(), turned = angles.columns / 2;
  if (head >= heads + kvHeads) return;
  Head dy = Head::load(d.row(r) + head * dim, dim, turned);
  dy.rotate(angles.row(r), -1);
  const Norm norm = head < heads ? queryNorm : keyNorm;
  if (norm.weight) {
    const Head x = Head::load(qkv.row(r) + head * dim, dim, turned);
    const float inverse = norm.inverse_rms(x.dot(x), dim);
    const size_t term = head < heads ? (size_t)r * heads + head : (size_t)r * kvHeads + head - heads;
    dy.times(inverse, x).store(norm.terms + term * round_up(dim, Block));
    dy = dy.times(inverse, Head::load(norm.weight, dim, turned, norm.offset));
    const float along = dy.dot(x) * inverse * inverse / dim;
    dy.each([&](int j, int, int) { dy.x[j] -= x.x[j] * along, dy.y[j] -= x.y[j] * along; });
  }
  dy.store(d.row(r) + head * dim);
}

// blockIdx.x is a distinct token. It has the rows from starts[blockIdx.x] up to the next start.
KERNEL(embed_back, 256, Floats gradient, Floats d, const int* starts, const int* rows, Step step) {
  take_turn();
  const int first = starts[blockIdx.x], end = starts[blockIdx.x + 1], token = step.row(rows[first]).token;
  EACH_CHUNK(c, d) {
    Chunk sum = load_chunk(gradient, token, c);
    for (int r = first; r < end; r++) {
      const Chunk term = load_chunk(d, rows[r], c);
#pragma unroll
      for (int i = 0; i < 8; i++) sum.x[i] += term.x[i];
    }
    store_chunk(gradient, token, c, sum);
  }
}
