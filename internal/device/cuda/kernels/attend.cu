// Attention. Keys are split into parts at fixed positions; each part has its own softmax, and the
// parts fold from left to right. A task does that for all of a prompt's keys. The parts of a row
// that decodes are tasks of their own, shared with its siblings, and attend_fold then folds them
// by the same formula. So both ways give the same bits.
#include "attend.cuh"

constexpr int PartKeys = 8 * PageSize;

struct Fold {
  float top = minus_infinity(), sum = 0;
  float old = 0, added = 0;  // the factors of the last take

  INLINE void take(float partTop, float partSum) {
    const float larger = fmaxf(top, partTop);
    const float base = larger == minus_infinity() ? 0 : larger;  // a window may begin after this part
    old = power_of_two(top - base), added = power_of_two(partTop - base);
    top = larger;
    sum = blend(sum, partSum);
  }

  INLINE float blend(float soFar, float part) const { return fmaf(part, added, soFar * old); }

  INLINE void store(bf16* to, float x, float y) const { *(unsigned*)to = round_pair(x * (1 / sum), y * (1 / sum)); }
};

// A part's result is its sums, then its top and the sum of its weights.
INLINE float* result_of(float* partials, const Cache& cache, int slot, int head) {
  return partials + ((size_t)slot * cache.heads + head) * (cache.width + 4);
}

// It makes the slice of the outputs from a column on. With LogSums no task is split, and partials
// gets the base-2 logarithm of each query's sum of weights: [row][head].
template <int Width, bool LogSums>
INLINE void attend_slice(Tiles dst, Floats qkv, float* partials, const Cache& cache, float scale, Step step, const Task& task, int column) {
  constexpr int Out = Slice<Width>;
  const Queries q(task, cache, step);
  unsigned heads[Width / 16][4];
  float part[Out / 8][4] = {}, total[Out / 8][4] = {};
  Running running[2];
  Fold fold[2];

  auto end_part = [&](int half) {
    const float top = running[half].top, sum = fold_lanes<4>(running[half].sum, Sum());
    running[half] = Running();
    if (task.split && q.seen[half]) {
      float* to = result_of(partials, cache, step.row(q.row[half]).partial + task.firstKey / PartKeys, q.head[half]);
#pragma unroll
      for (int j = 0; j < Out / 8; j++) *(float2*)(to + column + column_of(j, 0)) = {part[j][2 * half], part[j][2 * half + 1]};
      if (lane_index() % 4 == 0) *(float2*)(to + Width) = {top, sum};
    }
    fold[half].take(top, sum);
#pragma unroll
    for (int j = 0; j < Out / 4; j++) {
      const int i = 2 * half + j % 2;
      total[j / 2][i] = fold[half].blend(total[j / 2][i], part[j / 2][i]);
      part[j / 2][i] = 0;
    }
  };

  each_page<Width>(task, cache, step, [&] { q.load(heads, qkv, cache.dim); }, [&](const Sheet<Width>& keys, const Sheet<Width>& values, int key) {
    float weights[4][4];
    keys.dot(weights, heads);
    q.score(weights, key, scale);
    const float factors[2] = {running[0].weigh(weights, 0), running[1].weigh(weights, 1)};
#pragma unroll
    for (int j = 0; j < Out / 2; j++) part[j / 4][j % 4] *= factors[j % 4 / 2];
    values.mix(part, weights, column);
    if ((key + PageSize) % PartKeys == 0 || key + PageSize >= task.endKey) end_part(0), end_part(1);
  });

#pragma unroll
  for (int half = 0; half < 2; half++)
#pragma unroll
    for (int j = 0; j < Out / 8; j++)
      if (!task.split && q.seen[half] && column + column_of(j, 0) < cache.dim)
        fold[half].store(dst.at(q.row[half], q.head[half] * cache.dim + column + column_of(j, 0)), total[j][2 * half], total[j][2 * half + 1]);

#pragma unroll
  for (int half = 0; half < 2; half++)
    if (LogSums && q.seen[half] && lane_index() % 4 == 0) partials[q.row[half] * cache.heads + q.head[half]] = fold[half].top + log2f(fold[half].sum);
}

// blockIdx.x is the task, and may be past the last.
template <int Width, bool LogSums> INLINE void attend(Tiles dst, Floats qkv, float* partials, const Cache& cache, float scale, Step step) {
  let_next_start();
  const List tasks = step.tasks(cache.window > 0);
  if ((int)blockIdx.x >= tasks.count) return;
  const Task task = step.at<Task>(tasks.at)[blockIdx.x];
#pragma unroll 1
  for (int column = 0; column < Width; column += Slice<Width>) {
    if (column > 0) __syncthreads();  // the stages are free again
    attend_slice<Width, LogSums>(dst, qkv, partials, cache, scale, step, task, column);
  }
}

#define ATTEND(width)                                                                                                        \
  KERNEL(attend_##width, AttendThreads, Tiles dst, Floats qkv, float* partials, Cache cache, float scale, Step step) {        \
    attend<width, false>(dst, qkv, partials, cache, scale, step);                                                            \
  }                                                                                                                          \
  KERNEL(attend_logsums_##width, AttendThreads, Tiles dst, Floats qkv, float* logSums, Cache cache, float scale, Step step) { \
    attend<width, true>(dst, qkv, logSums, cache, scale, step);                                                              \
  }
ATTEND(32)
ATTEND(64)
ATTEND(128)
ATTEND(256)

// blockIdx.x is the row. A thread has two elements of a head.
KERNEL(attend_fold, 256, Tiles dst, float* partials, Cache cache, Step step) {
  const Row row = step.row(blockIdx.x);
  take_turn();
  const int column = 2 * (blockIdx.y * blockDim.x + threadIdx.x);
  if (row.partial < 0 || column >= dst.columns) return;
  Fold fold;
  float2 total = {0, 0};
#pragma unroll 4
  for (int part = cache.first_key(row.position) / PartKeys; part <= row.position / PartKeys; part++) {
    const float* result = result_of(partials, cache, row.partial + part, column / cache.dim);
    const float2 sums = *(const float2*)(result + column % cache.dim), softmax = *(const float2*)(result + cache.width);
    fold.take(softmax.x, softmax.y);
    total = {fold.blend(total.x, sums.x), fold.blend(total.y, sums.y)};
  }
  fold.store(dst.at(blockIdx.x, column), total.x, total.y);
}
