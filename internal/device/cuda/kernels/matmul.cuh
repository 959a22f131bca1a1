// out = left * right transposed. Each sum has one accumulation order: the columns, 16 at a time and from
// the first, so neither the size of a tile nor a row's place in it changes a bit.
#pragma once

#include "base.cuh"

constexpr int RowBytes = 2 * Block;  // of a tile

struct Matmul {
  Floats out;
  Tiles left, right;
  const float* bias;  // or null
  int add;            // to what out holds
  int settled;        // no kernel that may still run writes the right side

  INLINE int blocks() const { return left.stride() / Block; }
};

// A Tile of the output. They are numbered down a band of rows and then across, so that those in
// progress have both sides in the L2 cache.
template <int Height, int Width> struct Tile {
  int top, left;
  int leftBytes, rightBytes;  // in a block of each side. What lies beyond in shared memory makes only sums that are dropped

  INLINE static int count(const Matmul& p) { return (p.out.rows + Height - 1) / Height * ((p.out.columns + Width - 1) / Width); }

  INLINE Tile(const Matmul& p, int index) {
    constexpr int Band = 16;
    const int down = (p.out.rows + Height - 1) / Height, inBand = Band * ((p.out.columns + Width - 1) / Width);
    const int first = index / inBand * Band, tall = min(Band, down - first);
    place(p, (first + index % inBand % tall) * Height, index % inBand / tall * Width);
  }

  INLINE Tile(const Matmul& p, int row, int column) { place(p, row, column); }

  INLINE void place(const Matmul& p, int row, int column) {
    top = row, left = column;
    leftBytes = min(Height, p.left.height() - top) * RowBytes;
    rightBytes = min(Width, p.right.height() - left) * RowBytes;
  }
};

// Stores a warp's 16 rows of sums. With an odd number of columns it writes one of the padding too.
template <int Count> INLINE void store_sums(const Matmul& p, const float (&sums)[Count][4], int top, int left) {
  constexpr int Batch = 4;  // loads in flight
  left += lane_index() % 4 * 2;
  const int columns = p.out.columns - left;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int r = top + lane_index() / 4 + 8 * half;
    if (r >= p.out.rows) break;
    float* to = p.out.row(r) + left;
    const float* base = p.add ? to : p.bias ? p.bias + left : nullptr;
#pragma unroll
    for (int first = 0; first < Count; first += Batch) {
      float2 before[Batch];
#pragma unroll
      for (int j = first; j < first + Batch; j++) before[j - first] = base && 8 * j < columns ? *(const float2*)(base + 8 * j) : float2{0, 0};
#pragma unroll
      for (int j = first; j < first + Batch; j++)
        if (8 * j < columns) *(float2*)(to + 8 * j) = {sums[j][2 * half] + before[j - first].x, sums[j][2 * half + 1] + before[j - first].y};
    }
  }
}
