// Copies within and between the two layouts. blockIdx.x is a row, unless a kernel says otherwise.
#include "step.cuh"

// The host's side has no padding, and holds the device's rows from first on.
KERNEL(import_tiles, 256, Tiles dst, const float* host, int first) {
  take_turn();
  EACH_CHUNK(c, dst) store_chunk(dst, first + blockIdx.x, c, load_chunk(host + (size_t)blockIdx.x * dst.columns, c, dst.columns));
}

// The same from bf16, in rows of whole chunks.
KERNEL(import_bf16, 256, Tiles dst, const uint4* host, int first) {
  take_turn();
  EACH_CHUNK(c, dst) *(uint4*)dst.at(first + blockIdx.x, c) = c < dst.columns ? host[((size_t)blockIdx.x * dst.columns + c) / 8] : uint4{0, 0, 0, 0};
}

KERNEL(export_tiles, 256, float* host, Tiles src, int first) {
  take_turn();
  for (int c = threadIdx.x; c < src.columns; c += blockDim.x) host[(size_t)blockIdx.x * src.columns + c] = widen(*src.at(first + blockIdx.x, c));
}

KERNEL(copy_floats, 256, float* dst, int dstStride, const float* src, int srcStride, int columns) {
  take_turn();
  for (int c = threadIdx.x; c < columns; c += blockDim.x) dst[(size_t)blockIdx.x * dstStride + c] = src[(size_t)blockIdx.x * srcStride + c];
}

KERNEL(zero, 256, uint4* dst, size_t count) {
  take_turn();
  for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (size_t)gridDim.x * blockDim.x) dst[i] = {0, 0, 0, 0};
}

KERNEL(round_floats, 256, Tiles dst, Floats src) {
  take_turn();
  EACH_CHUNK(c, dst) store_chunk(dst, blockIdx.x, c, load_chunk(src, blockIdx.x, c));
}

KERNEL(slice_tiles, 256, Tiles dst, Tiles src, int first) {
  take_turn();
  EACH_CHUNK(c, dst) store_chunk(dst, blockIdx.x, c, load_chunk(src, first + blockIdx.x, c));
}

template <class Matrix> INLINE void gather(Matrix dst, Matrix src, const SampleRequest* requests) {
  take_turn();
  EACH_CHUNK(c, dst) store_chunk(dst, blockIdx.x, c, load_chunk(src, requests[blockIdx.x].row, c));
}

KERNEL(gather_floats, 256, Floats dst, Floats src, const SampleRequest* requests) { gather(dst, src, requests); }
KERNEL(gather_tiles, 256, Tiles dst, Tiles src, const SampleRequest* requests) { gather(dst, src, requests); }

KERNEL(scatter, 256, Floats dst, Floats src, const SampleRequest* requests) {
  take_turn();
  EACH_CHUNK(c, dst) store_chunk(dst, requests[blockIdx.x].row, c, load_chunk(src, blockIdx.x, c));
}

struct Span {
  int to, from, columns;
  float scale;
  int add;
  int repeats, toStep, fromStep;
};

template <class Read> INLINE void splice(Floats dst, Span s, Read read) {
  take_turn();
  for (int i = 0; i <= s.repeats; i++, s.to += s.toStep, s.from += s.fromStep) {
    float* to = dst.row(blockIdx.x) + s.to;
#pragma unroll 4
    for (int c = blockIdx.y * blockDim.x + threadIdx.x; c < s.columns; c += blockDim.x * gridDim.y) to[c] = (s.add ? to[c] : 0) + read(s.from + c) * s.scale;
  }
}

KERNEL(splice_floats, 256, Floats dst, Floats src, Span span) { splice(dst, span, [&](int c) { return src.row(blockIdx.x)[c]; }); }
KERNEL(splice_tiles, 256, Floats dst, Tiles src, Span span) { splice(dst, span, [&](int c) { return widen(*src.at(blockIdx.x, c)); }); }

// A block takes a square of src, blockIdx.x down and blockIdx.y across. Shared memory: 64 x 65 floats.
// If there is a copy, it gets src as it lies.
template <class Matrix> INLINE void transpose(Tiles dst, Matrix src, const Tiles* copy = nullptr) {
  take_turn();
  auto square = (float(*)[Block + 1])shared_memory();
  const int top = blockIdx.x * Block, left = blockIdx.y * Block, across = threadIdx.x % 8 * 8;
  for (int r = threadIdx.x / 8; r < Block; r += blockDim.x / 8) {
    const Chunk c = top + r < src.rows ? load_chunk(src, top + r, left + across) : Chunk{};
    if (copy && top + r < src.rows) store_chunk(*copy, top + r, left + across, c);
#pragma unroll
    for (int i = 0; i < 8; i++) square[across + i][r] = c.x[i];
  }
  __syncthreads();
  for (int r = threadIdx.x / 8; r < Block && left + r < dst.height(); r += blockDim.x / 8) {
    Chunk c;
#pragma unroll
    for (int i = 0; i < 8; i++) c.x[i] = square[r][across + i];
    store_chunk(dst, left + r, top + across, c);
  }
}

KERNEL(transpose_floats, 256, Tiles dst, Floats src) { transpose(dst, src); }
KERNEL(transpose_tiles, 256, Tiles dst, Tiles src) { transpose(dst, src); }
KERNEL(transpose_and_round, 256, Tiles dst, Floats src, Tiles copy) { transpose(dst, src, &copy); }
