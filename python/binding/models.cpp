// Models, files and pictures, on NumPy arrays in the library's own order of axes.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <list>
#include <mutex>

#include <vistape/models/support/maps.h>
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/backend/gpu.h>

#include "binding.h"

namespace vt::python {
namespace {

using Dense = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Floats = nb::ndarray<nb::numpy, float>;

// A copy, since NumPy promises no alignment.
Tensor copy_of(const Dense& dense, Device device = Device::cpu()) {
  const Array array(dense);
  Tensor x = empty(shape_of(array), {device, dtype_of(array)});
  detail::copy_bytes(x.mutable_bytes(), device, array.data(), Device::cpu(),
                     static_cast<int64_t>(array.nbytes()));
  return x;
}

Floats floats_of(const Tensor& on_host) {
  auto* x = new Tensor(on_host);
  const nb::capsule owner(x, [](void* tensor) noexcept { delete static_cast<Tensor*>(tensor); });
  const std::vector<size_t> shape(x->shape().begin(), x->shape().end());
  return {x->mutable_data<float>(), shape.size(), shape.data(), owner};
}

Floats floats_from(const auto& work) {
  return floats_of(without_gil([&] { return to(work(), TensorOptions{}); }));
}

struct Predictor {
  LoadedModel loaded;
  Precision precision;
  bool keeps_range;
  // A call borrows one, so there are as many as threads have ever predicted at once.
  std::list<vt::Predictor> idle = {};
  std::mutex mutex = {};

  ~Predictor() {
    const detail::gpu::KeepCurrent callers;
    idle.clear();
  }

  // From [H, W, 3] to what the model takes.
  Tensor batch_of(const Dense& pixels) const {
    const Device device = loaded.model->device();
    const bool is_view = loaded.model->info().task != Task::classes;
    // Floats are checked on the host, where the error is this thread's alone.
    const bool goes_straight = is_view && pixels.dtype() == nb::dtype<uint8_t>();
    const Tensor image = copy_of(pixels, goes_straight ? device : Device::cpu());
    detail::require_unit_range("predict", {image});
    if (is_view) return unsqueeze(permute(to(image, device), {2, 0, 1}), 0);
    const auto [height, width, share] = loaded.model->framing();
    return unsqueeze(framed_image(permute(image, {2, 0, 1}), height, width, share), 0);
  }

  FieldEstimate estimate(const Dense& first, const std::optional<Dense>& second,
                         const MatchOptions& options) {
    const ModeScope scope({.precision = precision});
    const Tensor a = batch_of(first), b = second ? batch_of(*second) : Tensor();
    std::list<vt::Predictor> mine;
    std::unique_lock lock(mutex);
    if (idle.empty()) idle.emplace_back(*loaded.model);
    mine.splice(mine.begin(), idle, idle.begin());
    lock.unlock();
    const bool is_pair = second && loaded.model->info().task != Task::classes;
    FieldEstimate found = is_pair ? mine.front().match(a, b, options)
                                  : FieldEstimate{to(mine.front()(a, b), TensorOptions{})};
    lock.lock();
    idle.splice(idle.begin(), mine);
    return found;
  }

  // The result and any confidence, as batches of one. Flow is [1, H, W, 2].
  std::pair<Floats, std::optional<Floats>> predict(const Dense& first,
                                                   const std::optional<Dense>& second,
                                                   double offset, bool unchecked,
                                                   bool gives_confidence) {
    const detail::gpu::KeepCurrent callers;
    const MatchOptions options{.offset = offset,
                               .keeps_range = keeps_range,
                               .unchecked = unchecked,
                               .flow_layout = Layout::channels_last,
                               .gives_confidence = gives_confidence};
    auto [field, confidence] = without_gil([&] { return estimate(first, second, options); });
    if (field.rank() == 4) field = detail::alias(field, {1, field.size(2), field.size(3), 2});
    if (!confidence.defined()) return {floats_of(field), std::nullopt};
    return {floats_of(field), floats_of(confidence)};
  }
};

Predictor* load(const Path& path, const std::string& device, const std::string& precision_name,
                const std::string& model, const ModelOptions& options) {
  const Precision precision = parse_precision(precision_name);
  const detail::gpu::KeepCurrent callers;
  const bool keeps_callers = device == "auto" && cuda_device_count() > 0 &&
                             detail::gpu::why_unusable(Device::cuda(callers.index)).empty();
  return new Predictor{
      load_model(path, keeps_callers ? Device::cuda(callers.index) : Device::parse(device),
                 {parameter_dtype(precision), model, options}),
      precision, options.contains("max_disparity")};
}

}  // namespace

void bind_models(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Predictor>(module, "Predictor")
      .def_prop_ro("name", [](const Predictor& p) { return p.loaded.model->info().name; })
      .def_prop_ro("task", [](const Predictor& p) { return text(p.loaded.model->info().task); })
      .def_prop_ro("device", [](const Predictor& p) { return text(p.loaded.model->device()); })
      .def_prop_ro("labels", [](const Predictor& p) { return p.loaded.labels; })
      .def("predict", &Predictor::predict, nb::arg("first"), nb::arg("second").none(),
           nb::arg("offset") = 0.0, nb::arg("unchecked") = false,
           nb::arg("gives_confidence") = true);
  module.def("load", load, nb::rv_policy::take_ownership, Unlocked());

  module.def("read_image",
             [](const Path& path) { return floats_from([&] { return read_image(path); }); });
  module.def("read_flow",
             [](const Path& path) { return floats_from([&] { return read_flow(path); }); });
  module.def(
      "read_disparity",
      [](const Path& path, std::optional<double> scale) {
        return floats_from([&] { return read_disparity(path, scale); });
      },
      nb::arg("path"), nb::arg("scale").none());
  module.def(
      "write_flow", [](const Path& path, const Dense& flow) { write_flow(path, copy_of(flow)); },
      Unlocked());
  module.def(
      "write_disparity",
      [](const Path& path, const Dense& disparity, double scale) {
        write_disparity(path, copy_of(disparity), scale);
      },
      Unlocked());
  module.def("flow_picture", [](const Dense& flow, double full_scale) {
    return floats_from([&] { return flow_picture(copy_of(flow), full_scale); });
  });
  module.def("disparity_picture", [](const Dense& disparity, double full_scale) {
    return floats_from([&] { return disparity_picture(copy_of(disparity), full_scale); });
  });
}

}  // namespace vt::python
