#pragma once

#include <vistape/ops/reduce.h>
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

/// Rows are summed in runs of this many, then the runs likewise, which keeps rounding errors small.
inline constexpr int64_t kRowsPerRun = 32;

template <class A, class Terms>
struct SumTwoRuns {
  Terms terms;
  int64_t rows, columns;
  A* sums;
  VT_HD void operator()(int64_t run, Lanes lanes) const {
    const int64_t first = run * kRowsPerRun;
    const int64_t last = smaller(first + kRowsPerRun, rows);
    sum_columns(lanes, first, last, sums + 2 * run * columns,
                [&](int64_t row, int64_t column) { return terms.first(row, column); });
    sum_columns(lanes, first, last, sums + (2 * run + 1) * columns,
                [&](int64_t row, int64_t column) { return terms.second(row, column); });
  }
};

/// [2, columns]: the column sums of `terms.first(row, column)` and of `terms.second(row, column)`.
template <class A, class Terms>
Tensor two_column_sums(Device device, int64_t rows, int64_t columns, const Terms& terms) {
  const Tensor runs = empty({ceil_div(rows, kRowsPerRun), 2, columns}, {device, dtype_of<A>()});
  launch_grid(device, {runs.size(0), columns, 2 * kRowsPerRun},
              SumTwoRuns<A, Terms>{terms, rows, columns, runs.mutable_data<A>()});
  return sum(runs, 0);
}

}  // namespace vt::detail
