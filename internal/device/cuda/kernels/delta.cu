// The gated delta rule, token by token in decoding, prefill and training alike.
#include "delta.cuh"

// blockIdx.x is the row, and a warp has one of its heads.
KERNEL(delta_prepare, 256, Delta d) {
  take_turn();
  const int r = blockIdx.x, head = blockIdx.y * (blockDim.x / 32) + warp_index(), h = head - 2 * d.keyHeads;
  if (head >= d.heads()) return;
  const Mixed m(d, r, head);
#pragma unroll
  for (int j = 0; j < 4; j++)
    if (32 * j < d.width) d.head(r, head)[lane_index() + 32 * j] = m.x[j] * m.factor;
  if (h >= 0 && lane_index() == 0) d.gates_of(r, h) = {sigmoid(d.b(r, h)), expf(d.log_decay(r, h))};
}

// blockIdx.x is the run. A thread has a channel, and goes from its oldest input on, as it may move them.
KERNEL(delta_history, 256, Delta d) {
  take_turn();
  const Run run = d.run(blockIdx.x);
  const int channel = blockIdx.y * blockDim.x + threadIdx.x;
  if (channel >= d.channels() || run.to == None || run.kept == 0) return;
  for (int age = d.taps - 2; age >= 0; age--) d.history(run.to, age)[channel] = d.input(run.first + run.kept - 1, age, channel);
}

// blockIdx.x is a tree of runs, and a block has 32 columns of a value head's state. dst has heads
// of so many columns. For the backward pass, it gets v - decay S^T k in place of the output.
template <int Width> INLINE void delta_rule(const Delta& d, Floats dst, int columns, int errors) {
  take_turn();
  Line<Width> s;
  const int h = s.head(), c = s.index(), count = c < d.valueDim ? d.keyDim : 0;
  for (int i = d.first_run(blockIdx.x); i < d.first_run(blockIdx.x + 1); i++) {
    const Run run = d.run(i);
    s.load(run.from == None ? nullptr : d.matrix(run.from, h) + c, d.state_stride(), count);
    for (int r = run.first;; r++) {
      if (run.to != None && r == run.first + run.kept) s.store(d.matrix(run.to, h) + c, d.state_stride(), count);
      if (r == run.first + run.rows) break;
      const Gates g = d.gates_of(r, h);
      const float error = d.value(r, h)[c] - g.decay * s.dot(d.key(r, h));
      s.update(g.decay, d.key(r, h), g.beta * error);
      const float out = errors ? error : s.dot(d.query(r, h));
      if (s.leads() && c < columns) dst.row(r)[h * columns + c] = out;
    }
  }
}

KERNEL(delta_rule_32, 32, Delta d, Floats dst, int columns, int errors) { delta_rule<32>(d, dst, columns, errors); }
KERNEL(delta_rule_128, 128, Delta d, Floats dst, int columns, int errors) { delta_rule<128>(d, dst, columns, errors); }
