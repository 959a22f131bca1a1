// The logit pipeline, and its gradient. A block has one sample request at a time.
#include "softmax.cuh"

// These mirror the device package.
constexpr int MaxTop = 20;
constexpr float MinLogprob = -9999;
enum Distribution { Raw, Tempered, Processed };
enum Fault { NoFault, NotFinite, AllMasked };

struct Valued {
  int id;
  float value;
};

struct SampleResult {
  int fault, token;
  float logprob, entropy, sumSquares;
  int rank, tops;
  Valued top[MaxTop];
};

// Returns a copy of the logits with the sample request's masks, bias and penalties.
INLINE const float* adjust(float* x, const float* logits, int size, const SampleRequest& p, Step step) {
  auto each = [](List list, auto use) {
    __syncthreads();
    for (int i = threadIdx.x; i < list.count; i += blockDim.x) use(i);
  };
  each({0, size}, [&](int id) { x[id] = p.allowed.count < 0 ? logits[id] : minus_infinity(); });
  each(p.allowed, [&](int i) { x[step.words[p.allowed.at + i]] = logits[step.words[p.allowed.at + i]]; });
  each(p.banned, [&](int i) { x[step.words[p.banned.at + i]] = minus_infinity(); });
  each(p.bias, [&](int i) { x[step.at<Valued>(p.bias.at)[i].id] += step.at<Valued>(p.bias.at)[i].value; });
  each(p.seen, [&](int i) {
    const int id = step.words[p.seen.at + 2 * i], times = step.words[p.seen.at + 2 * i + 1];
    const float v = x[id] > 0 ? x[id] / p.repetition : x[id] * p.repetition;
    x[id] = times > 0 ? v - (p.frequency * times + p.presence) : v;
  });
  __syncthreads();
  return x;
}

// Over all ids, or over the k likeliest, rescaled to sum to 1.
INLINE float entropy(const Softmax& m, Candidate* list, int k) {
  if (k == 0) return log(m.total) - m.moment / m.total;
  const Selection s = m.likeliest(list, k, minus_infinity());
  const double total = m.mass(s);
  return log(total) + (double)s.sum([&](Candidate c) { return fixed(-m.moment_of(logit_of(c))); }) / FixedOne / total;
}

// What min-p, top-k and then top-p keep. Each sees the distribution that the one before left.
INLINE Selection filter(const Softmax& m, Candidate* list, const SampleRequest& p) {
  const float floor = m.below(p.depth);
  if (p.topK > 0 || floor > minus_infinity()) {
    Selection s = p.topK > 0 ? m.likeliest(list, p.topK, floor) : m.collect(list, floor);
    if (p.topP < 1) m.keep_mass(s, p.topP * m.mass(s));
    return s;
  }
  for (float depth = 5;; depth = depth < 13 ? depth + 4 : 88) {  // ever further down, until the nucleus is listed
    Selection s = m.collect(list, m.below(depth));
    if (depth < 88 && m.mass(s) < p.topP * m.total) continue;
    m.keep_mass(s, p.topP * m.total);
    return s;
  }
}

// Writes the log-probs of the token and of the n likeliest ids, among the candidates from least up.
INLINE void describe(SampleResult* d, const Softmax& m, Candidate* list, int token, int n, Candidate least, double mass) {
  auto logprob = [&](Candidate c) { return c < least ? MinLogprob : fmaxf(MinLogprob, m.log_weight(logit_of(c)) - log(mass)); };
  int count = 0;
  if (n > 0) {
    const Selection s = m.likeliest(list, n, minus_infinity());
    SamplerMemory& memory = sampler_memory();
    if (threadIdx.x == 0) memory.count = 0;
    __syncthreads();
    s.each([&](Candidate c) { memory.best[atomicAdd(&memory.count, 1)] = c; });
    __syncthreads();
    count = memory.count;
    if ((int)threadIdx.x < count) {
      const Candidate own = memory.best[threadIdx.x];
      int place = 0;
      for (int i = 0; i < count; i++) place += memory.best[i] > own;
      d->top[place] = {id_of(own), logprob(own)};
    }
  }
  if (threadIdx.x == 0) d->token = token, d->logprob = logprob(candidate(m.logits[token], token)), d->tops = count;
}

INLINE Fault draw(SampleResult* d, const float* logits, int size, const SampleRequest& p, float* adjusted, Candidate* list, Step step) {
  const Softmax tempered(logits, size, p.scale);
  if (!tempered.exists()) return NotFinite;
  const float nats = entropy(tempered, list, p.entropyTopK);
  int rank = 0;
  if (p.rank) {
    const float given = logits[p.given];
    tempered.each([&](float x, int) { rank += x > given; });
    rank = 1 + fold_block(rank, Sum());
  }
  float squares = 0;
  if (p.sumSquares) {
    tempered.each([&](float x, int) { squares += tempered.weight(x) * tempered.weight(x); });
    squares = fold_block((double)squares, Sum()) / (tempered.total * tempered.total);
  }
  if (threadIdx.x == 0) d->entropy = nats, d->sumSquares = squares, d->rank = rank;

  Softmax m = tempered;
  Candidate least = 0;
  double mass = m.total;
  int token = p.given;
  if (token < 0) {
    if (p.allowed.count >= 0 || p.banned.count + p.bias.count + p.seen.count > 0) {
      m = Softmax(adjust(adjusted, logits, size, p, step), size, p.scale);
      if (!m.exists()) return AllMasked;
      mass = m.total;
    }
    if (p.greedy) {
      token = id_of(m.likeliest(list, 1, m.top).least);
    } else {
      if (p.topK > 0 || p.topP < 1 || m.below(p.depth) > minus_infinity()) {
        const Selection kept = filter(m, list, p);
        least = kept.least, mass = m.mass(kept);
      }
      token = m.invert(p.uniform, least);
    }
  }
  if (p.report != Processed || p.given >= 0) {
    m = p.report == Raw && p.scale != 1 ? Softmax(logits, size, 1) : tempered;
    least = 0, mass = m.total;
  }
  describe(d, m, list, token, p.top, least, mass);
  return NoFault;
}

// The first size ids may be drawn, less the holes. Each block has a row of adjusted, and of lists.
// It has at least two warps.
KERNEL(sample, 1024, SampleResult* samples, Floats logits, const SampleRequest* requests, int size, const int* holes, int holeCount, float* adjusted, Candidate* lists, Step step) {
  take_turn();
  const size_t own = (size_t)blockIdx.x * logits.stride();
  for (int r = blockIdx.x; r < logits.rows; r += gridDim.x) {
    for (int i = threadIdx.x; i < holeCount; i += blockDim.x) logits.row(r)[holes[i]] = minus_infinity();
    const List mask = requests[r].mask;
    for (int id = threadIdx.x; mask.count > 0 && id < size; id += blockDim.x)
      if (id / 32 >= mask.count || !(step.words[mask.at + id / 32] >> id % 32 & 1)) logits.row(r)[id] = minus_infinity();
    __syncthreads();
    const Fault fault = draw(samples + r, logits.row(r), size, requests[r], adjusted + own, lists + own, step);
    if (threadIdx.x == 0) samples[r].fault = fault;
  }
}

struct LossGrad {
  double logprob, entropy;
};

// Replaces the logits z that sample left by their gradient. With s the inverse of the temperature
// and H the entropy, the log-prob's is s ([j is the token] - p(j)) and the entropy's is
// -s p(j) (ln p(j) + H). blockIdx.x is the row.
KERNEL(score_back, 1024, Floats logits, const SampleRequest* requests, int size, const LossGrad* loss_grads) {
  take_turn();
  float* z = logits.row(blockIdx.x);
  const LossGrad loss_grad = loss_grads[blockIdx.x];
  const int token = requests[blockIdx.x].given;
  const Softmax m(z, size, requests[blockIdx.x].scale);
  const float a = -m.scale * loss_grad.entropy / m.total, b = m.scale * (loss_grad.entropy * m.moment / m.total - loss_grad.logprob) / m.total;
  const float chosen = m.scale * loss_grad.logprob;
#pragma unroll 4
  for (int id = threadIdx.x; id < logits.columns; id += blockDim.x)
    z[id] = id < size ? a * m.moment_of(z[id]) + b * m.weight(z[id]) + (id == token ? chosen : 0) : 0;
}
