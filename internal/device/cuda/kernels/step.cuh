// A step is a batch as an array of words, which step.go writes. Its parts refer to one another by
// their place in it, so that a launch does not change when their lengths do.
#pragma once

#include "base.cuh"

constexpr int PageSize = 32;

struct List {
  int at, count;
};

struct Row {
  int token, position;
  int table;    // where its pages are listed
  int partial;  // its first slot for the parts of attention, or -1
  List mirrors;
};

struct Step {
  const int* words;

  template <class T> INLINE const T* at(int place) const { return (const T*)(words + place); }
  INLINE List tasks(bool windowed) const { return at<List>(0)[windowed]; }
  INLINE int runs() const { return words[4]; }
  INLINE int trees() const { return words[5]; }
  INLINE int links() const { return words[6]; }
  INLINE const Row& row(int r) const { return at<Row>(8)[r]; }

  // The pages that a row stores in: its own is number 0, and then come its mirrors.
  INLINE int stored_page(const Row& r, int i) const { return words[i == 0 ? r.table + r.position / PageSize : r.mirrors.at + i - 1]; }
};

// A SampleRequest is device.SampleRequest.
struct SampleRequest {
  double uniform, topP;
  float scale;  // 1 / temperature
  float depth;  // -ln(min_p)
  int row, given, topK, greedy;
  List mask;                         // of no words for all ids
  List allowed, banned, bias, seen;  // allowed.count is -1 for all
  float repetition, presence, frequency;
  int report, top, rank, entropyTopK, sumSquares;
};

// A Cache is one layer of [page][layer][KV head][keys, values][slot][width].
struct Cache {
  bf16* data;
  size_t pageSize;
  int heads, kvHeads, dim;
  int width;  // dim, padded with zeros
  int window;  // a query sees so many keys; 0 for all
  int unused;

  INLINE int first_key(int position) const { return window && position >= window ? position + 1 - window : 0; }
  INLINE int group() const { return heads / kvHeads; }
  INLINE bf16* keys(int page, int kvHead) const { return data + page * pageSize + kvHead * 2 * PageSize * width; }
};
