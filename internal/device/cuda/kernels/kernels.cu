// The module that treepo embeds. It is compiled with -fmad=false: a*b+c fuses only where the
// source says fmaf, so a formula has the same bits in every kernel that it is inlined into.
#include "attend.cu"
#include "attend_back.cu"
#include "cache.cu"
#include "layout.cu"
#include "optimizer.cu"
#include "matmul_sm80.cu"
#include "matmul_sm90.cu"
#include "rows.cu"
#include "rows_back.cu"
#include "sample.cu"
