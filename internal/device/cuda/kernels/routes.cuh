// Where a mixture of experts sends each row. A routed matrix has each expert's rows together and in order,
// and then rows of zeros up to a multiple of GroupAlign.
#pragma once

#include "base.cuh"

constexpr int GroupAlign = 16, BandRows = 64;

struct Choice {
  int expert;
  int rank;  // among the expert's rows
  float weight;
};

// A Band is up to BandRows of one expert's rows, or none.
struct Band {
  int expert, top, end;
};

struct Routes {
  Choice* choices;  // [row][topK], by expert
  int* starts;      // of each expert's group, and then the end of the last
  Band* bands;
  int rows, experts, topK, normalize;

  INLINE const Choice& choice(int row, int i) const { return choices[row * topK + i]; }
  INLINE int place(const Choice& c) const { return starts[c.expert] + c.rank; }
};
