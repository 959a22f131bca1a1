// The gradient of attention, in three kernels so that each sum has one owner: first a task's
// queries, then a page's keys and values, and last a row, which collects from the pages it stored in.
#include "attend.cuh"

// What the second kernel needs to know of a query.
struct alignas(16) Note {
  float logSum;  // base 2, of its weights
  float mean;    // of its weights' gradients, under those weights
  int seen, first;  // the end of its keys, and their start
};

struct AttendBackward {
  Floats qkv, dOut;
  Cache cache;
  Step step;
  bf16 *queries, *dOuts;  // [KV head][query][width]
  Note* notes;            // [KV head][query]
  float* dPages;          // [page][KV head][keys, values][slot][width]
  float scale;
  int unused;

  INLINE size_t place(int query) const { return (size_t)blockIdx.y * qkv.rows * cache.group() + query; }
  INLINE float* gradient(int page, int kvHead, int side, int slot) const {
    return dPages + ((((size_t)page * cache.kvHeads + kvHead) * 2 + side) * PageSize + slot) * cache.width;
  }
};

// What the forward pass left: the heads' outputs, and attend_logsums' figures.
struct Attended {
  Tiles out;
  const float* logSums;
};

// blockIdx.x is a task that is not split. It goes over its keys for the gradient. Without Kept it first
// goes over them for the notes, which takes two more matmuls.
template <int Width, bool Kept> INLINE void queries_back(const AttendBackward& a, const Task* tasks, const Attended& kept) {
  let_next_start();
  const Task task = tasks[blockIdx.x];
  const Queries q(task, a.cache, a.step);
  unsigned heads[Width / 16][4], dOut[Slice<Width> / 16][4];  // of a wide head, dOut is read again for each page
  float weights[4][4], dWeights[4][4] = {}, means[2] = {}, logSums[2];
  auto each_slice = [&](auto use) {
#pragma unroll 1
    for (int column = 0; column < Width; column += Slice<Width>) {
      if constexpr (Wide<Width>) q.load(dOut, a.dOut, a.cache.dim, column);
      use(column);
    }
  };
  auto matmuls = [&](const Sheet<Width>& keys, const Sheet<Width>& values, int key) {
    keys.dot(weights, heads);
    each_slice([&](int column) { values.dot(dWeights, dOut, column); });
    q.score(weights, key, a.scale);
  };

  Running running[2];
  auto load = [&] { q.load(heads, a.qkv, a.cache.dim), q.load(dOut, a.dOut, a.cache.dim); };
  if constexpr (Kept) {
    await_previous();
    load();
  } else {
    each_page<Width>(task, a.cache, a.step, load, [&](const Sheet<Width>& keys, const Sheet<Width>& values, int key) {
      matmuls(keys, values, key);
      means[0] *= running[0].weigh(weights, 0);
      means[1] *= running[1].weigh(weights, 1);
#pragma unroll
      for (int j = 0; j < 16; j++) means[j % 4 / 2] = fmaf(weights[j / 4][j % 4], dWeights[j / 4][j % 4], means[j % 4 / 2]);
    });
  }
#pragma unroll
  for (int half = 0; half < 2; half++) {
    if constexpr (Kept) {  // the mean is the dot product of the output with its gradient
      each_slice([&](int column) {
#pragma unroll
        for (int j = 0; j < Slice<Width> / 8; j++) {
          const int c = column + column_of(j, 0);
          if (!q.seen[half] || c >= a.cache.dim) continue;
          const unsigned out = *(const unsigned*)kept.out.at(q.row[half], q.head[half] * a.cache.dim + c), d = dOut[j / 2][j % 2 * 2 + half];
          means[half] += widen(out) * widen(d) + widen(out >> 16) * widen(d >> 16);
        }
      });
      means[half] = fold_lanes<4>(means[half], Sum());
      logSums[half] = q.seen[half] ? kept.logSums[q.row[half] * a.cache.heads + q.head[half]] : 0;
    } else {
      const float sum = fold_lanes<4>(running[half].sum, Sum());
      means[half] = fold_lanes<4>(means[half], Sum()) / sum;
      logSums[half] = running[half].top + log2f(sum);
    }
    if (!q.seen[half]) continue;
    const size_t place = a.place(q.index[half]);
    if (lane_index() % 4 == 0) a.notes[place] = {logSums[half], means[half], q.seen[half], q.first[half]};
#pragma unroll
    for (int j = 0; j < Width / 8; j++) *(unsigned*)(a.queries + place * Width + column_of(j, 0)) = heads[j / 2][j % 2 * 2 + half];
    each_slice([&](int column) {
#pragma unroll
      for (int j = 0; j < Slice<Width> / 8; j++) *(unsigned*)(a.dOuts + place * Width + column + column_of(j, 0)) = dOut[j / 2][j % 2 * 2 + half];
    });
  }

#pragma unroll 1
  for (int column = 0; column < Width; column += Slice<Width>) {
    __syncthreads();  // the stages are free again
    float dQueries[Slice<Width> / 8][4] = {};
    each_page<Width>(task, a.cache, a.step, [] {}, [&](const Sheet<Width>& keys, const Sheet<Width>& values, int key) {
      matmuls(keys, values, key);
#pragma unroll
      for (int j = 0; j < 4; j++)
#pragma unroll
        for (int i = 0; i < 4; i++) dWeights[j][i] = power_of_two(weights[j][i] - logSums[i / 2]) * (dWeights[j][i] - means[i / 2]) * a.scale;
      keys.mix(dQueries, dWeights, column);
    });
#pragma unroll
    for (int half = 0; half < 2; half++)
#pragma unroll
      for (int j = 0; j < Slice<Width> / 8; j++)
        if (q.seen[half] && column + column_of(j, 0) < a.cache.dim)
          *(float2*)(a.qkv.row(q.row[half]) + q.head[half] * a.cache.dim + column + column_of(j, 0)) = {dQueries[j][2 * half], dQueries[j][2 * half + 1]};
  }
}

// The queries that read a page, as runs of adjacent ones.
struct Readers {
  int firstKey;
  List runs;  // each is a List of queries
};

template <int Width> struct PageMemory {
  static constexpr int Sheets = Wide<Width> ? 1 : 2, Stages = Sheets;
  Sheet<Width> keys, values;
  struct Stage {
    Sheet<Width> queries[Sheets], dOuts[Sheets];
    Note notes[Sheets][PageSize];
  } stages[Stages];
};

// blockIdx.x is the page. A warp has 16 of its keys, and 32 of each 64 queries. Of a wide head it has
// every query and half of the columns, and nothing is fetched ahead.
template <int Width> INLINE void page_back(const AttendBackward& a, const Readers* all) {
  take_turn();
  constexpr int Out = Wide<Width> ? Width / 2 : Width, Queries = PageMemory<Width>::Sheets * PageSize;
  auto& memory = *(PageMemory<Width>*)shared_memory();
  const Readers readers = all[blockIdx.x];
  const List* runs = a.step.at<List>(readers.runs.at);
  int run = 0, done = 0;
  auto fetch = [&](int stage) {  // returns how many queries
    int count = 0;
    if (run < readers.runs.count) {
      const size_t first = a.place(runs[run].at + done);
      auto& to = memory.stages[stage];
      count = min(Queries, runs[run].count - done);
      for (int s = 0; s * PageSize < count; s++) {
        to.queries[s].fetch(a.queries + (first + s * PageSize) * Width, count - s * PageSize);
        to.dOuts[s].fetch(a.dOuts + (first + s * PageSize) * Width, count - s * PageSize);
      }
      const int t = threadIdx.x;
      if (t < Queries) copy_async(&to.notes[t / PageSize][t % PageSize], a.notes + first + (t < count ? t : 0), t < count);
      if ((done += count) == runs[run].count) run++, done = 0;
    }
    commit_copies();
    return count;
  };

  // A slot that nothing was stored in may hold anything: it overwrites only its own sums, which no row collects.
  memory.keys.fetch(a.cache.keys(blockIdx.x, blockIdx.y), PageSize);
  memory.values.fetch(a.cache.keys(blockIdx.x, blockIdx.y) + PageSize * Width, PageSize);
  const int firstSlot = warp_index() % 2 * 16, sheet = Wide<Width> ? 0 : warp_index() / 2, column = Wide<Width> ? warp_index() / 2 * Out : 0;
  float sums[2][Out / 8][4] = {};  // for keys and for values
  for (int stage = 0, count = fetch(0), next = 0; count > 0; stage = (stage + 1) % PageMemory<Width>::Stages, count = next) {
    await_copies<0>();
    __syncthreads();
    if constexpr (!Wide<Width>) next = fetch(stage ^ 1);
    if (sheet * PageSize >= count) continue;
    const auto& from = memory.stages[stage];
    unsigned heads[Slice<Width> / 16][4];
    float weights[4][4] = {}, dScores[4][4] = {};
#pragma unroll
    for (int first = 0; first < Width; first += Slice<Width>) {
      memory.keys.load(heads, firstSlot, first);
      from.queries[sheet].dot(weights, heads, first);
      memory.values.load(heads, firstSlot, first);
      from.dOuts[sheet].dot(dScores, heads, first);
    }
#pragma unroll
    for (int j = 0; j < 4; j++)
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const Note note = from.notes[sheet][column_of(j, i)];
        const int key = readers.firstKey + firstSlot + lane_index() / 4 + i / 2 * 8;
        const bool seen = key >= note.first && key < note.seen;
        weights[j][i] = seen ? power_of_two(weights[j][i] * (a.scale * Log2E) - note.logSum) : 0;
        dScores[j][i] = weights[j][i] * (dScores[j][i] - note.mean) * a.scale;
      }
    from.queries[sheet].mix(sums[0], dScores, column);
    from.dOuts[sheet].mix(sums[1], weights, column);
    if constexpr (Wide<Width>) {
      __syncthreads();
      next = fetch(0);
    }
  }
  await_copies<0>();

  for (int turn = 0; turn < 2; turn++) {  // the second pair of warps adds to what the first wrote
    __syncthreads();
    if (sheet != turn) continue;
#pragma unroll
    for (int side = 0; side < 2; side++)
#pragma unroll
      for (int j = 0; j < Out / 4; j++) {
        float2& to = *(float2*)(a.gradient(blockIdx.x, blockIdx.y, side, firstSlot + lane_index() / 4 + j % 2 * 8) + column + column_of(j / 2, 0));
        const float2 before = turn ? to : float2{0, 0};
        to = {before.x + sums[side][j / 2][j % 2 * 2], before.y + sums[side][j / 2][j % 2 * 2 + 1]};
      }
  }
}

#define ATTEND_BACK(width)                                                                                                                               \
  KERNEL(queries_back_##width, AttendThreads, AttendBackward a, const Task* tasks) { queries_back<width, false>(a, tasks, {}); }                          \
  KERNEL(queries_back_kept_##width, AttendThreads, AttendBackward a, const Task* tasks, Attended kept) { queries_back<width, true>(a, tasks, kept); } \
  KERNEL(page_back_##width, AttendThreads, AttendBackward a, const Readers* all) { page_back<width>(a, all); }
ATTEND_BACK(32)
ATTEND_BACK(64)
ATTEND_BACK(128)
ATTEND_BACK(256)

// blockIdx.x is the row.
KERNEL(collect_back, 256, AttendBackward a) {
  take_turn();
  const Row row = a.step.row(blockIdx.x);
  const int dim = a.cache.dim, kvHeads = a.cache.kvHeads;
  for (int c = threadIdx.x; c < 2 * kvHeads * dim; c += blockDim.x) {
    float sum = 0;
    for (int m = 0; m <= row.mirrors.count; m++)
      sum += a.gradient(a.step.stored_page(row, m), c / dim % kvHeads, c / dim / kvHeads, row.position % PageSize)[c % dim];
    a.qkv.row(blockIdx.x)[a.cache.heads * dim + c] = sum;
  }
}
