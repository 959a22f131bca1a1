// What writes the KV cache.
#include "rows.cuh"

// The cache holds finite values only, so that a masked key's weight of 0 cancels it.
INLINE bf16 round_finite(float x) {
  const bf16 rounded = round_one(x);
  return (rounded & 0x7f80) == 0x7f80 ? (rounded & 0x8000) | 0x7f7f : rounded;
}

// blockIdx.x is the row. A warp has one of its queries, keys or values.
KERNEL(rotate_store, 256, Floats dst, Floats qkv, Floats angles, Norm queryNorm, Norm keyNorm, Cache cache, Step step) {
  const int r = blockIdx.x, head = blockIdx.y * (blockDim.x / 32) + warp_index(), dim = cache.dim;
  const Row row = step.row(r);
  const int ownPage = step.stored_page(row, 0);
  take_turn();
  if (head >= cache.heads + 2 * cache.kvHeads) return;

  Head h = Head::load(qkv.row(r) + head * dim, dim, angles.columns / 2);
  const bool isQuery = head < cache.heads, isValue = head >= cache.heads + cache.kvHeads;
  if (!isValue) {
    const Norm norm = isQuery ? queryNorm : keyNorm;
    if (norm.weight) h = h.times(norm.inverse_rms(h.dot(h), dim), Head::load(norm.weight, dim, h.turned, norm.offset));
    h.rotate(angles.row(r), 1);
  }
  h.store(dst.row(r) + head * dim);
  if (isQuery) return;

  const int kvHead = (head - cache.heads) % cache.kvHeads, slot = isValue * PageSize + row.position % PageSize;
  for (int m = 0; m <= row.mirrors.count; m++) {
    bf16* to = cache.keys(m == 0 ? ownPage : step.stored_page(row, m), kvHead) + slot * cache.width;
    h.each([&](int j, int first, int second) { to[first] = round_finite(h.x[j]), to[second] = round_finite(h.y[j]); });
    for (int i = dim + lane_index(); i < cache.width; i += 32) to[i] = 0;
  }
}

// A thread has the same 16 bytes of every page or state, so the copies happen in their order.
KERNEL(copy_pages, 256, uint4* pages, size_t pageChunks, const int2* copies, int count) {
  take_turn();
  const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  for (int c = 0; c < count && i < pageChunks; c++) pages[copies[c].y * pageChunks + i] = pages[copies[c].x * pageChunks + i];
}
