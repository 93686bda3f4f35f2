#pragma once

#include <vistape/tensor/launch.h>

// Sums down the columns of a matrix whose rows are contiguous.
namespace vt::detail {

/// totals[column] = term(first, column) combined with the terms up to `last`, for the lanes'
/// columns. A GPU thread keeps its column's total in a register; the CPU sweeps along memory.
template <class A, class Term, class Combine>
VT_HD void fold_columns(Lanes lanes, int64_t first, int64_t last, A* totals, A start,
                        const Term& term, const Combine& combine) {
#ifdef __CUDA_ARCH__
  for (const int64_t column : lanes) {
    A total = start;
#pragma unroll 4
    for (int64_t row = first; row < last; ++row) total = combine(total, term(row, column));
    totals[column] = total;
  }
#else
  for (const int64_t column : lanes) totals[column] = start;
  for (int64_t row = first; row < last; ++row) {
    for (const int64_t column : lanes) totals[column] = combine(totals[column], term(row, column));
  }
#endif
}

template <class A, class Term>
VT_HD void sum_columns(Lanes lanes, int64_t first, int64_t last, A* totals, const Term& term) {
  fold_columns(lanes, first, last, totals, A(0), term, [](A a, A b) { return a + b; });
}

}  // namespace vt::detail
