// The gradient of the gated delta rule, by the formulas of the CPU's. A line is a column of a matrix for the
// sums over keys, and in a second kernel a row for the sums over values, so no sum crosses lines.
#include "delta.cuh"

struct DeltaBackward {
  Delta d;
  Floats dOut;
  Floats errors;                        // [row][value head][width], as are the next four
  float *u, *dOuts, *dQueries, *dKeys;  // u is G^T k
  float* dLast;                         // [run][value head][width]: the terms of <G, S> at its end
  float* matrices;                      // [state][value head][width][width]

  INLINE size_t at(int row, int h) const { return ((size_t)row * d.valueHeads + h) * d.width; }
  INLINE const float* error(int row, int h) const { return errors.row(row) + h * d.width; }

  // The thread's line of its block's head, or null.
  template <int Width> INLINE float* line(int state) const {
    return state == None ? nullptr : matrices + at(state, Line<Width>::head()) * Width + Line<Width>::index();
  }
};

// Takes a line of G from a tree's last token to its first. The matrices start as zeros.
template <int Width, class Begin, class Token> INLINE void each_token_back(const DeltaBackward& b, Line<Width>& g, Begin begin, Token token) {
  for (int i = b.d.first_run(blockIdx.x + 1) - 1; i >= b.d.first_run(blockIdx.x); i--) {
    const Run run = b.d.run(i);
    g.load(b.line<Width>(run.to), Width, Width);
    begin(i, run);
    float decay = 1;  // the next token's, which G still lacks
    for (int r = run.first + run.rows - 1; r >= run.first; r--) {
      const Gates gates = b.d.gates_of(r, g.head());
      token(r, gates.beta, decay);
      decay = gates.decay;
    }
    if (float* parent = b.line<Width>(run.from)) {
#pragma unroll
      for (int j = 0; j < g.Own; j++) parent[g.element(j) * Width] += g.s[j] * decay;
    }
  }
}

// blockIdx.x is a tree of runs, and a block has 32 lines of a value head's matrix.
template <int Width> INLINE void delta_columns_back(const DeltaBackward& b) {
  take_turn();
  const Delta& d = b.d;
  Line<Width> g;
  const int h = g.head(), c = g.index();
  auto begin = [&](int i, const Run& run) {
    const int count = run.to != None && c < d.valueDim ? d.keyDim : 0;
    float sum = 0;
#pragma unroll
    for (int j = 0; j < g.Own; j++)
      if (g.element(j) < count) sum = fmaf(g.s[j], d.matrix(run.to, h)[g.element(j) * d.state_stride() + c], sum);
    sum = fold_lanes<Line<Width>::Lanes>(sum, Sum());
    if (g.leads()) b.dLast[b.at(i, h) + c] = sum;
  };
  each_token_back(b, g, begin, [&](int r, float beta, float decay) {
    const float dOut = c < d.valueDim ? b.dOut.row(r)[h * d.valueDim + c] : 0;
    g.update(decay, d.query(r, h), dOut);
    const float u = g.dot(d.key(r, h));
    g.update(1, d.key(r, h), -beta * u);
    if (g.leads()) b.u[b.at(r, h) + c] = u, b.dOuts[b.at(r, h) + c] = dOut;
  });
}

template <int Width> INLINE void delta_rows_back(const DeltaBackward& b) {
  take_turn();
  const Delta& d = b.d;
  Line<Width> s;
  const int h = s.head(), j = s.index();
  each_token_back(b, s, [](int, const Run&) {}, [&](int r, float beta, float decay) {
    s.update(decay, b.dOuts + b.at(r, h), d.query(r, h)[j]);
    const float dKey = beta * s.dot(b.error(r, h));
    if (s.leads()) b.dKeys[b.at(r, h) + j] = dKey;
    s.update(1, b.u + b.at(r, h), -beta * d.key(r, h)[j]);
  });
  for (int i = d.first_run(blockIdx.x); i < d.first_run(blockIdx.x + 1); i++) {
    const Run run = d.run(i);
    s.load(b.line<Width>(run.from), Width, Width);
    for (int r = run.first; r < run.first + run.rows; r++) {
      const Gates g = d.gates_of(r, h);
      const float dKey = g.decay * g.beta * s.dot(b.u + b.at(r, h));
      s.update(g.decay, b.error(r, h), g.beta * d.key(r, h)[j]);
      const float dQuery = s.dot(b.dOuts + b.at(r, h));
      if (s.leads()) b.dKeys[b.at(r, h) + j] -= dKey, b.dQueries[b.at(r, h) + j] = dQuery;
    }
    if (run.to != None) s.store(b.line<Width>(run.to), Width, Width);
  }
}

#define DELTA_BACK(width)                                                                      \
  KERNEL(delta_columns_back_##width, width, DeltaBackward b) { delta_columns_back<width>(b); } \
  KERNEL(delta_rows_back_##width, width, DeltaBackward b) { delta_rows_back<width>(b); }
DELTA_BACK(32)
DELTA_BACK(128)

// blockIdx.x is the run, and a warp has a value head. It replaces b and a by their gradients, and writes
// the terms of those of ALog and DtBias.
KERNEL(delta_gates_back, 256, DeltaBackward b, Floats aLogTerms, Floats dtBiasTerms) {
  take_turn();
  const Delta& d = b.d;
  const int h = blockIdx.y * (blockDim.x / 32) + warp_index();
  if (h >= d.valueHeads) return;
  auto dot = [&](const float* x, const float* y) {
    float sum = 0;
    for (int i = lane_index(); i < d.width; i += 32) sum = fmaf(x[i], y ? y[i] : 1, sum);
    return fold_lanes<32>(sum, Sum());
  };
  const Run run = d.run(blockIdx.x);
  float dLogDecay = dot(b.dLast + b.at(blockIdx.x, h), nullptr);
  for (int r = run.first + run.rows - 1; r >= run.first; r--) {
    const float beta = d.gates_of(r, h).beta, *u = b.u + b.at(r, h), dBeta = dot(u, b.error(r, h));
    dLogDecay += dot(d.query(r, h), b.dQueries + b.at(r, h)) - beta * dot(d.value(r, h), u);
    if (lane_index() > 0) continue;
    aLogTerms.row(r)[h] = dLogDecay * d.log_decay(r, h);
    d.b(r, h) = dBeta * beta * (1 - beta);
    dtBiasTerms.row(r)[h] = d.a(r, h) = -dLogDecay * expf(d.aLog[h]) * sigmoid(d.a(r, h) + d.dtBias[h]);
  }
}

// blockIdx.x is the row, and a warp has one of its heads. dSums gets the gradient of the convolution's output.
KERNEL(delta_prepare_back, 256, DeltaBackward b, Floats dSums) {
  take_turn();
  const Delta& d = b.d;
  const int r = blockIdx.x, head = blockIdx.y * (blockDim.x / 32) + warp_index(), group = d.valueHeads / d.keyHeads;
  if (head >= d.heads()) return;
  const Mixed m(d, r, head);
  const int h = head - 2 * d.keyHeads;
  float dy[4] = {}, along = 0;
#pragma unroll
  for (int j = 0; j < 4; j++) {
    const int i = lane_index() + 32 * j;
    if (i >= d.dim(head)) continue;
    if (h >= 0) dy[j] = d.gates_of(r, h).beta * b.u[b.at(r, h) + i];
    for (int k = 0; h < 0 && k < group; k++) dy[j] += (head < d.keyHeads ? b.dQueries : b.dKeys)[b.at(r, head % d.keyHeads * group + k) + i];
    along = fmaf(dy[j], m.x[j], along);
  }
  along = fold_lanes<32>(along, Sum()) * (h < 0 ? m.inverse * m.inverse : 0);
#pragma unroll
  for (int j = 0; j < 4; j++) {
    const int i = lane_index() + 32 * j;
    const float s = sigmoid(m.sums[j]);
    if (i < d.dim(head)) dSums.row(r)[d.first_channel(head) + i] = (dy[j] - m.x[j] * along) * m.factor * ((1 - s) * m.x[j] + s);
  }
}

// blockIdx.x is a group of rows, and a thread has one of the convolution's weights.
KERNEL(delta_taps_back, 256, Delta d, Floats terms, Floats dSums, int groupRows) {
  take_turn();
  const int i = blockIdx.y * blockDim.x + threadIdx.x, channel = i / d.taps, first = blockIdx.x * groupRows;
  if (i >= terms.columns) return;
  float sum = 0;
  for (int r = first; r < min(dSums.rows, first + groupRows); r++) sum = fmaf(dSums.row(r)[channel], d.input(r, d.taps - 1 - i % d.taps, channel), sum);
  terms.row(blockIdx.x)[i] = sum;
}

// blockIdx.x is the row, and a thread has a channel. A reader is a row and a tap.
KERNEL(delta_inputs_back, 256, Delta d, Floats dSums, int startsAt, int readersAt) {
  take_turn();
  const int channel = blockIdx.y * blockDim.x + threadIdx.x, *starts = d.step.at<int>(startsAt) + blockIdx.x;
  if (channel >= dSums.columns) return;
  float sum = 0;
  for (int i = starts[0]; i < starts[1]; i++) {
    const int2 reader = d.step.at<int2>(readersAt)[i];
    sum = fmaf(dSums.row(reader.x)[channel], d.conv[channel * d.taps + reader.y], sum);
  }
  d.src.row(blockIdx.x)[channel] = sum;
}
