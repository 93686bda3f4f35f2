#include <chrono>
#include <iomanip>

#include <vistape/engine/profiler.h>
#include <vistape/tensor/backend.h>
#include <vistape/tensor/state.h>

namespace vt {

// Time is cut into laps, each of which ends when an op does and is booked to it.
struct detail::Timeline {
  struct Label {
    std::string op = "other";
    bool is_backward = false;
    std::string shapes = {};
  };
  struct Lap {
    Label label;
    int64_t handed_out;
    std::chrono::steady_clock::time_point time;
    gpu::Handle event;
  };

  Device device;
  bool by_shape;
  std::vector<Lap> laps = {};
  int open_ranges = 0;
  Label outermost = {};

  void end_lap(Label label) {
    laps.push_back({std::move(label), memory_stats(device).handed_out,
                    std::chrono::steady_clock::now(),
                    device.is_cuda() ? gpu::queue_event(device) : nullptr});
  }

  double milliseconds(size_t lap) const {
    if (device.is_cuda()) return gpu::milliseconds_between(laps[lap - 1].event, laps[lap].event);
    return std::chrono::duration<double, std::milli>(laps[lap].time - laps[lap - 1].time).count();
  }
};

namespace {

thread_local detail::Timeline* timeline = nullptr;

void print_row(std::ostream& out, const ProfileRow& row) {
  for (const ProfileRow::Pass& pass : {row.forward, row.backward}) {
    out << std::setw(7) << pass.calls << std::setprecision(3) << std::setw(10) << pass.milliseconds
        << std::setprecision(1) << std::setw(10) << static_cast<double>(pass.bytes) / 1e6;
  }
  out << "  " << row.op << '\n';
}

}  // namespace

Profiler::Profiler(Device device, const ProfilerOptions& options)
    : timeline_(new detail::Timeline{device, options.by_shape}) {
  require(timeline == nullptr, "Profiler", "this thread already has one");
  detail::require_not_capturing("Profiler", "hold a Profiler; make it outside the step");
  timeline_->end_lap({});
  timeline = timeline_.get();
}

Profiler::~Profiler() { timeline = nullptr; }

std::vector<ProfileRow> Profiler::rows() const {
  const std::vector<detail::Timeline::Lap>& laps = timeline_->laps;
  std::map<std::string, ProfileRow> by_name;
  for (size_t lap = 1; lap < laps.size(); ++lap) {
    const std::string name = laps[lap].label.op + laps[lap].label.shapes;
    ProfileRow& row = by_name.try_emplace(name, ProfileRow{name, {}, {}}).first->second;
    ProfileRow::Pass& pass = laps[lap].label.is_backward ? row.backward : row.forward;
    ++pass.calls;
    pass.milliseconds += timeline_->milliseconds(lap);
    pass.bytes += laps[lap].handed_out - laps[lap - 1].handed_out;
  }
  std::vector<ProfileRow> sorted;
  sorted.reserve(by_name.size());
  for (const auto& [name, row] : by_name) sorted.push_back(row);
  std::sort(sorted.begin(), sorted.end(), [](const ProfileRow& a, const ProfileRow& b) {
    return a.forward.milliseconds + a.backward.milliseconds >
           b.forward.milliseconds + b.backward.milliseconds;
  });
  return sorted;
}

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
  std::ostringstream table;
  table << "  --------- forward -------  -------- backward -------\n"
        << "  calls        ms        MB  calls        ms        MB  op\n"
        << std::fixed;
  ProfileRow total{"total", {}, {}};
  for (const ProfileRow& row : profiler.rows()) {
    print_row(table, row);
    for (const auto pass : {&ProfileRow::forward, &ProfileRow::backward}) {
      (total.*pass).calls += (row.*pass).calls;
      (total.*pass).milliseconds += (row.*pass).milliseconds;
      (total.*pass).bytes += (row.*pass).bytes;
    }
  }
  print_row(table, total);
  return out << table.str();
}

ProfileRange::ProfileRange(std::string_view op, bool is_backward) : is_open_(timeline != nullptr) {
  if (!is_open_) return;
  if (timeline->open_ranges == 0) {
    timeline->end_lap({.is_backward = is_backward});
    timeline->outermost = {std::string(op), is_backward};
  }
  ++timeline->open_ranges;
  detail::gpu::push_range(detail::text(op, is_backward ? " backward" : ""));
}

ProfileRange::~ProfileRange() {
  if (!is_open_) return;
  detail::gpu::pop_range();
  if (timeline == nullptr || timeline->open_ranges == 0 || --timeline->open_ranges > 0) return;
  try {
    timeline->end_lap(timeline->outermost);
  } catch (const Error&) {
    // The device has failed, and its next use will say so.
  }
}

bool detail::is_profiling() { return timeline != nullptr; }

void detail::note_op(std::string_view op, const Shape& input, const Shape& output) {
  if (timeline == nullptr) return;
  const std::string shapes = timeline->by_shape ? text(" ", input, " -> ", output) : "";
  if (timeline->open_ranges == 0) {
    timeline->end_lap({std::string(op), false, shapes});
    gpu::mark(std::string(op));
  } else if (timeline->outermost.op == op && timeline->outermost.shapes.empty()) {
    timeline->outermost.shapes = shapes;
  }
}

}  // namespace vt
