// Models, files and pictures, on NumPy arrays in the library's own order of axes.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <vistape/models/support/maps.h>
#include <vistape/tensor/backend/gpu.h>

#include "binding.h"

namespace vt::python {
namespace {

using Dense = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Floats = nb::ndarray<nb::numpy, float>;

// A copy, since NumPy promises no alignment.
Tensor copy_of(const Dense& dense) {
  const Array array(dense);
  Tensor x = empty(shape_of(array), {.dtype = dtype_of(array)});
  std::copy_n(static_cast<const char*>(array.data()), array.nbytes(),
              static_cast<char*>(x.mutable_bytes()));
  return x;
}

Floats floats_from(const auto& work) {
  auto* x = new Tensor(without_gil([&] { return to(work(), TensorOptions{}); }));
  const nb::capsule owner(x, [](void* tensor) noexcept { delete static_cast<Tensor*>(tensor); });
  const std::vector<size_t> shape(x->shape().begin(), x->shape().end());
  return {x->mutable_data<float>(), shape.size(), shape.data(), owner};
}

struct Predictor {
  LoadedModel loaded;
  Precision precision;
  bool keeps_range;

  // From [H, W, 3] to what the model takes.
  Tensor batch_of(const Dense& pixels) const {
    const Tensor image = copy_of(pixels);
    detail::require_unit_range({image});  // On the host, where the error is this thread's alone.
    if (loaded.model->info().task != Task::classes)
      return unsqueeze(permute(to(image, loaded.model->device()), {2, 0, 1}), 0);
    const auto [height, width, share] = loaded.model->framing();
    return unsqueeze(framed_image(permute(image, {2, 0, 1}), height, width, share), 0);
  }

  Floats predict(const Dense& first, const std::optional<Dense>& second, double offset,
                 bool unchecked) const {
    const detail::gpu::KeepCurrent callers;
    return floats_from([&] {
      const ModeScope scope({.precision = precision});
      const Model& model = *loaded.model;
      const Tensor a = batch_of(first), b = second ? batch_of(*second) : Tensor();
      const MatchOptions options{
          .offset = offset, .keeps_range = keeps_range, .unchecked = unchecked};
      const bool is_pair = second && model.info().task != Task::classes;
      return squeeze(is_pair ? vt::Predictor(model).match(a, b, options) : model.predict(a, b), 0);
    });
  }
};

Predictor load(const Path& path, const std::string& device, const std::string& precision_name,
               const std::string& model, const ModelOptions& options) {
  const Precision precision = parse_precision(precision_name);
  const detail::gpu::KeepCurrent callers;
  const bool keeps_callers = device == "auto" && cuda_device_count() > 0 &&
                             detail::gpu::why_unusable(Device::cuda(callers.index)).empty();
  return {load_model(path, keeps_callers ? Device::cuda(callers.index) : Device::parse(device),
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
           nb::arg("offset") = 0.0, nb::arg("unchecked") = false);
  module.def("load", load, Unlocked());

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
