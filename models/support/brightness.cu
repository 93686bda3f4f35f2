#include <vistape/engine/capture.h>
#include <vistape/models/support/maps.h>
#include <vistape/tensor/index_guard.h>
#include <vistape/tensor/launch.h>

namespace vt::detail {
namespace {

// Resizing overshoots a little. Far more means another scale, on which a model is wrong in silence.
template <class T>
struct CheckBrightness {
  const T* values;
  IndexGuard guard;
  VT_HD void operator()(int64_t, Lanes lanes) const {
    int outside = 0;
    for (const int64_t i : lanes) outside += !(values[i] >= -0.5F && values[i] <= 2);
    guard.admits(outside, 1);
  }
};

}  // namespace

void require_unit_range(std::vector<Tensor> images) {
  std::erase_if(images, [](const Tensor& x) { return !x.defined() || !is_float(x.dtype()); });
  for (const Tensor& image : images) {
    const IndexGuard guard("predict", image.device(),
                           "an image of floats must be from 0 to 1; divide it by its white, such "
                           "as 255, or pass bytes as u8");
    side_by_side([&] {
      dispatch_float("predict", image.dtype(), [&]<class T>() {
        launch_grid(image.device(), {1, image.numel()},
                    CheckBrightness<T>{image.data<T>(image.layout()), guard});
      });
    });
    guard.check();
  }
  // In a captured call, nothing waits for this until the result is read.
  for (const Tensor& image : images)
    if (!is_capturing()) synchronize(image.device());
}

}  // namespace vt::detail
