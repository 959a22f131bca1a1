// What attention's forward and backward kernels share. Query q of a KV head is head q % group of
// row q / group. A block of four warps has up to 64 queries, and reads each page once for them all.
#pragma once

#include "step.cuh"

constexpr int AttendThreads = 128, TaskQueries = 64;

// Registers cannot hold the sums of a wide head, so it is taken a slice of columns at a time.
template <int Width> constexpr bool Wide = Width > 128;
template <int Width> constexpr int Slice = Wide<Width> ? 64 : Width;

// A Task is adjacent queries that have the same pages, as far as each can see.
struct Task {
  int firstQuery, queries;
  int table;
  int firstKey, endKey;
  int split;  // the keys are one part, whose result is kept for a later fold
};

// A Sheet is 32 heads in shared memory: a page's keys, say. The padding spreads them over the banks.
template <int Width> struct Sheet {
  bf16 rows[PageSize][Width + 8];

  // The block begins to fetch so many heads, and zeros after them.
  INLINE void fetch(const bf16* from, int heads) {
#pragma unroll
    for (int round = 0; round < PageSize * Width / 8 / AttendThreads; round++) {
      const int i = round * AttendThreads + threadIdx.x, r = i / (Width / 8);
      copy_async(&rows[r][i % (Width / 8) * 8], r < heads ? from + 8 * i : from, r < heads);
    }
  }

  // Loads 16 of the heads, from a column on, as the left side of a matmul.
  template <int Count> INLINE void load(unsigned (&heads)[Count][4], int first, int column) const {
#pragma unroll
    for (int k = 0; k < Count; k++) load_matrices(heads[k], &rows[first + lane_index() % 16][column + 16 * k + lane_index() / 16 * 8]);
  }

  // The dot product of each of a warp's 16 heads with each of the sheet's. From a later column on, it adds.
  template <int Count> INLINE void dot(float (&dots)[4][4], const unsigned (&heads)[Count][4], int column = 0) const {
    const int lane = lane_index();
#pragma unroll
    for (int j = 0; j < 16; j++) dots[j / 4][j % 4] = column ? dots[j / 4][j % 4] : 0;
#pragma unroll
    for (int k = 0; k < Count; k++)
#pragma unroll
      for (int j = 0; j < 2; j++) {
        unsigned b[4];
        load_matrices(b, &rows[16 * j + lane / 16 * 8 + lane % 8][column + 16 * k + lane / 8 % 2 * 8]);
        mma(dots[2 * j], heads[k], b[0], b[1]);
        mma(dots[2 * j + 1], heads[k], b[2], b[3]);
      }
  }

  // Adds the sheet's heads, from a column on, to each of a warp's 16 sums, under weights that are rounded to bf16.
  template <int Count> INLINE void mix(float (&sums)[Count][4], const float (&w)[4][4], int column) const {
#pragma unroll
    for (int k = 0; k < 2; k++) {
      const float(&low)[4] = w[2 * k], (&high)[4] = w[2 * k + 1];
      const unsigned a[4] = {round_pair(low[0], low[1]), round_pair(low[2], low[3]), round_pair(high[0], high[1]), round_pair(high[2], high[3])};
#pragma unroll
      for (int j = 0; j < Count / 2; j++) {
        unsigned b[4];
        load_matrices_transposed(b, &rows[16 * k + lane_index() % 16][column + 16 * j + lane_index() / 16 * 8]);
        mma(sums[2 * j], a, b[0], b[1]);
        mma(sums[2 * j + 1], a, b[2], b[3]);
      }
    }
  }
};

// The column that a lane has in element [j][i] of a warp's sums. Its row is in half i / 2.
INLINE int column_of(int j, int i) { return 8 * j + lane_index() % 4 * 2 + i % 2; }

// The two queries that a lane works on. blockIdx.y is the KV head.
struct Queries {
  int index[2], row[2], head[2];
  int seen[2];  // the end of its keys; 0 where the task has no such query
  int first[2];  // of them

  INLINE Queries(const Task& task, const Cache& cache, Step step) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int q = 16 * warp_index() + 8 * half + lane_index() / 4;
      index[half] = task.firstQuery + q;
      row[half] = index[half] / cache.group();
      head[half] = blockIdx.y * cache.group() + index[half] % cache.group();
      seen[half] = q < task.queries ? step.row(row[half]).position + 1 : 0;
      first[half] = cache.first_key(seen[half] - 1);
    }
  }

  // Rounds the queries' heads of a matrix, from a column on, as the left side of a matmul.
  template <int Steps> INLINE void load(unsigned (&heads)[Steps][4], Floats from, int dim, int column = 0) const {
#pragma unroll
    for (int j = 0; j < 2 * Steps; j++)
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const int c = column + column_of(j, 0);
        const float2 v = seen[half] && c < dim ? *(const float2*)(from.row(row[half]) + head[half] * dim + c) : float2{0, 0};
        heads[j / 2][j % 2 * 2 + half] = round_pair(v.x, v.y);
      }
  }

  // Turns dot products with the keys from this one on into base-2 logarithms of weights.
  INLINE void score(float (&dots)[4][4], int key, float scale) const {
#pragma unroll
    for (int j = 0; j < 4; j++)
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const int own = key + column_of(j, i);
        dots[j][i] = own >= first[i / 2] && own < seen[i / 2] ? dots[j][i] * (scale * Log2E) : minus_infinity();
      }
  }
};

// The softmax of a query's keys so far. A page that the query cannot see changes no bit of it.
struct Running {
  float top = minus_infinity();
  float sum = 0;  // of this lane's columns

  // Turns a page's scores into weights, and returns the factor for sums under the earlier weights.
  INLINE float weigh(float (&scores)[4][4], int half) {
    float larger = top;
#pragma unroll
    for (int j = 0; j < 4; j++) larger = fmaxf(larger, fmaxf(scores[j][2 * half], scores[j][2 * half + 1]));
    larger = fold_lanes<4>(larger, Largest());
    const float base = larger == minus_infinity() ? 0 : larger, factor = power_of_two(top - base);
    top = larger;
    sum *= factor;
#pragma unroll
    for (int j = 0; j < 8; j++) {
      float& s = scores[j / 2][2 * half + j % 2];
      s = power_of_two(s - base);
      sum += s;
    }
    return factor;
  }
};

// Calls use(keys, values, the first key's position) for each of the task's pages, in the warps that
// have queries. ready runs while the first are on their way. Shared memory: 2 x PageStages sheets.
template <int Width, class Ready, class Use> INLINE void each_page(const Task& task, const Cache& cache, Step step, Ready ready, Use use) {
  constexpr int PageStages = Wide<Width> ? 2 : 4;
  auto stage = [](int key) { return (Sheet<Width>*)shared_memory() + key / PageSize % PageStages * 2; };
  auto page_of = [&](int key) { return key < task.endKey ? step.words[task.table + key / PageSize] : 0; };
  auto fetch = [&](int key, int page) {
    if (key < task.endKey) {
      const bf16* keys = cache.keys(page, blockIdx.y);
      stage(key)[0].fetch(keys, task.endKey - key);
      stage(key)[1].fetch(keys + PageSize * Width, task.endKey - key);
    }
    commit_copies();
  };
  int pages[PageStages];
#pragma unroll
  for (int s = 0; s < PageStages; s++) pages[s] = page_of(task.firstKey + s * PageSize);
  await_previous();
#pragma unroll
  for (int s = 0; s < PageStages - 1; s++) fetch(task.firstKey + s * PageSize, pages[s]);
  ready();
  for (int key = task.firstKey, next = pages[PageStages - 1]; key < task.endKey; key += PageSize) {
    await_copies<PageStages - 2>();
    __syncthreads();  // the page is here, and the one before is done with
    fetch(key + (PageStages - 1) * PageSize, next);
    next = page_of(key + PageStages * PageSize);
    if (16 * warp_index() < task.queries) use(stage(key)[0], stage(key)[1], key);
  }
}
