#pragma once

#include <vistape/ops/support/tap_job.h>

// The plain form of a rule of taps.h, for the CPU and for f64: one thread does all of a row.
namespace vt::detail {

template <class Job, class A>
struct TapLoop {
  Job job;
  int64_t rows, run;

  VT_HD void operator()(int64_t which) const {
    TapRow row = {};
    typename Job::Given given;
    for (int64_t i = which * run; i < smaller((which + 1) * run, rows); ++i) {
      if (i == which * run || !step_along_line(row)) job.plan.find_row(static_cast<int>(i), row);
      job.load_numbers(row, 0, false, given);
      for (int tap = 0; tap < job.plan.taps; ++tap) {
        const typename Job::Reads reads = job.reads_of(row, tap, given);
        typename Job::Totals totals = {};
        int channel = 0;
#ifndef __CUDA_ARCH__
        if constexpr (std::is_same_v<A, float>) {
          // Compilers do not find these vectors by themselves.
          using Eight = float __attribute__((vector_size(32)));
          using Four = float __attribute__((vector_size(16)));
          sweep<Eight>(row, tap, reads, channel, totals);
          sweep<Four>(row, tap, reads, channel, totals);
        }
#endif
        sweep<A>(row, tap, reads, channel, totals);
        if (job.has_totals()) job.settle(row, tap, totals, false);
      }
    }
  }

  /// Finds the next row without dividing, unless that starts a line of pixels.
  VT_HD bool step_along_line(TapRow& row) const {
    const TapPlan& plan = job.plan;
    row.y += plan.channels;
    if (++row.tap.index < plan.unfolded) return true;
    row.tap.index = 0;
    row.x += plan.per_group;
    row.y += plan.per_group - int64_t{plan.channels} * plan.unfolded;
    if (++row.tap.group < plan.groups) return true;
    row.tap.group = 0;
    row.x -= plan.channels;
    row.y += int64_t{plan.channels} * (plan.unfolded - 1);
    ++row.pixel;
    return ++row.tap.x < plan.width;
  }

  /// A tap's cells meet the row's channels from `channel` on, as far as those fill whole Values.
  template <class Values>
  VT_HD void sweep(const TapRow& row, int tap, const typename Job::Reads& reads, int& channel,
                   typename Job::Totals& totals) const {
    constexpr int kBytes = sizeof(Values), kWidth = kBytes / sizeof(A);
    const TapPlan& plan = job.plan;
    if (channel + kWidth > plan.per_group || (kWidth > 1 && plan.sums != nullptr)) return;
    Values parts[Job::kTotals + 1] = {};
    for (; channel + kWidth <= plan.per_group; channel += kWidth) {
      const int64_t in_y = row.y + channel;
      Values y = {}, sum = {}, cell;
      if (job.reads_y()) memcpy(&y, static_cast<const A*>(plan.y) + in_y, kBytes);
      if (job.writes_y() && tap > 0) memcpy(&sum, static_cast<A*>(plan.gathered) + in_y, kBytes);
      VT_UNROLL
      for (int i = 0; i < Job::kCells; ++i) {
        if (reads.index[i] < 0) continue;
        const int64_t in_x = row.x + channel + int64_t{reads.index[i]} * plan.channels;
        if (job.reads_x()) {
          memcpy(&cell, static_cast<const A*>(plan.x) + in_x, kBytes);
          sum += cell * reads.weight[i][0];
          for (int k = 0; k < Job::kTotals; ++k) parts[k] += cell * y * reads.factor(i, k);
        }
        if (job.writes_x()) {
          auto* sums = static_cast<A*>(plan.scattered);
          if constexpr (kWidth == 1) {
            Scatter<A>{sums, plan.sums, plan.is_rehearsal}.add(in_x, y * reads.weight[i][0]);
          } else {
            memcpy(&cell, sums + in_x, kBytes);
            cell += y * reads.weight[i][0];
            memcpy(sums + in_x, &cell, kBytes);
          }
        }
      }
      if (job.writes_y()) memcpy(static_cast<A*>(plan.gathered) + in_y, &sum, kBytes);
    }
    for (int k = 0; k < Job::kTotals; ++k) {
      Pack<A, kWidth> each;
      memcpy(&each, &parts[k], kBytes);
      totals[k] += each.sum();
    }
  }
};

}  // namespace vt::detail
