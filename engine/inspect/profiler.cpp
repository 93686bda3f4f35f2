#include <chrono>
#include <iomanip>
#include <sstream>

#include <vistape/engine/profiler.h>
#include <vistape/engine/tape.h>
#include <vistape/tensor/backend/gpu.h>

#ifdef VISTAPE_WITH_CUDA
#include <nvtx3/nvToolsExt.h>
#define VT_NVTX(call) call
#else
#define VT_NVTX(call)
#endif

namespace vt {

// Time is cut into laps, each of which ends when an op does and is booked to it.
struct detail::Timeline : TapeHook, AccessHook {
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

  Timeline(Device where, bool with_shapes) : device(where), by_shape(with_shapes) {}

  void on_record(const Node& node) override {
    const auto first = [](const std::vector<Shape>& all) { return all.empty() ? Shape() : all[0]; };
    const std::string shapes =
        by_shape ? text(" ", first(node.input_shapes), " -> ", first(node.output_shapes)) : "";
    if (open_ranges == 0) {
      end_lap({node.op, false, shapes});
      VT_NVTX(nvtxMarkA(node.op.c_str()));
    } else if (outermost.op == node.op && outermost.shapes.empty()) {
      outermost.shapes = shapes;
    }
  }

  void around_node(const Node& node, const Work& work) override {
    const ProfileRange range(node.op, true);
    on_record(node);
    work();
  }

  void on_kernel(std::string_view name) override {
    is_untuned |= device.is_cuda() && name == "untuned";
  }

  Device device;
  bool by_shape;
  bool is_untuned = false;
  std::vector<Lap> laps = {};
  int open_ranges = 0;
  Label outermost = {};

  void end_lap(Label label) {
    if (std::exchange(is_untuned, false)) label.op += " (no tuned kernel)";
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
    : timeline_(new detail::Timeline(device, options.by_shape)) {
  require(timeline == nullptr, "Profiler", "this thread already has one");
  detail::note_host_work("Profiler", "hold a Profiler; make it outside the step");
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
  VT_NVTX(nvtxRangePushA(text(op, is_backward ? " backward" : "").c_str()));
}

ProfileRange::~ProfileRange() {
  if (!is_open_) return;
  VT_NVTX(nvtxRangePop());
  if (timeline == nullptr || timeline->open_ranges == 0 || --timeline->open_ranges > 0) return;
  try {
    timeline->end_lap(timeline->outermost);
  } catch (const Error&) {
    // The device has failed, and its next use will say so.
  }
}

bool detail::is_profiling() { return timeline != nullptr; }

}  // namespace vt
