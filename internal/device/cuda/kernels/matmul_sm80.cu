// The matmul by mma.sync, for every GPU but Hopper. A block has one tile, and a warp 32 of its columns.
#include "matmul.cuh"

// Shared memory: Stages x (Height + Width) rows.
template <int Height, int Width, int WarpRows, int Stages> INLINE void multiply_sm80(const Matmul& p) {
  take_turn();
  const Tile<Height, Width> tile(p, blockIdx.x);
  auto stage = [](int block) { return shared_memory() + block % Stages * (Height + Width) * RowBytes; };
  auto fetch = [&](int block) {
    if (block < p.blocks()) {
      const char *left = (const char*)p.left.tile(tile.top, block), *right = (const char*)p.right.tile(tile.left, block);
      for (int i = 16 * threadIdx.x; i < tile.leftBytes; i += 16 * blockDim.x) copy_async(stage(block) + i, left + i, true);
      for (int i = 16 * threadIdx.x; i < tile.rightBytes; i += 16 * blockDim.x) copy_async(stage(block) + Height * RowBytes + i, right + i, true);
    }
    commit_copies();
  };
  auto chunk = [&](int block, int row, int index) { return stage(block) + row * RowBytes + (index ^ row % 8) * 16; };

  const int lane = lane_index(), top = warp_index() / (Width / 32) * WarpRows, left = warp_index() % (Width / 32) * 32;
  float sums[WarpRows / 16][4][4] = {};
  for (int block = 0; block < Stages - 1; block++) fetch(block);
  for (int block = 0; block < p.blocks(); block++) {
    await_copies<Stages - 2>();
    __syncthreads();
    fetch(block + Stages - 1);
    if (tile.top + top >= p.out.rows) continue;
#pragma unroll
    for (int k = 0; k < Block / 16; k++) {
      unsigned a[4], b[2][4];
#pragma unroll
      for (int j = 0; j < 2; j++) load_matrices(b[j], chunk(block, Height + left + 16 * j + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
#pragma unroll
      for (int i = 0; i < WarpRows / 16; i++) {
        load_matrices(a, chunk(block, top + 16 * i + lane % 16, 2 * k + lane / 16));
#pragma unroll
        for (int j = 0; j < 4; j++) mma(sums[i][j], a, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < WarpRows / 16; i++) store_sums(p, sums[i], tile.top + top + 16 * i, tile.left + left);
}

KERNEL(matmul_sm80_64x32, 128, Matmul p) { multiply_sm80<64, 32, 16, 6>(p); }
KERNEL(matmul_sm80_128x128, 256, Matmul p) { multiply_sm80<128, 128, 64, 3>(p); }
