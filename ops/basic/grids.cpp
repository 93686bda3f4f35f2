#include <vistape/ops/arithmetic.h>
#include <vistape/ops/grids.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/support/op.h>

namespace vt {

Tensor linspace(double first, double last, int64_t count, const TensorOptions& options) {
  require(count >= 0, "linspace", "the count must not be negative, got ", count);
  const Tensor steps = arange(count, {options.device, DType::f64});
  if (count < 2) return to(steps + first, options);
  const double step = (last - first) / static_cast<double>(count - 1);
  // Counting from the nearer end makes both exact.
  return to(where(steps < count / 2, first + steps * step, last - (count - 1 - steps) * step),
            options);
}

Tensor eye(int64_t size, const TensorOptions& options) {
  require(size >= 0, "eye", "the size must not be negative, got ", size);
  const Tensor places = arange(size, {options.device});
  return to(equal(unsqueeze(places, 1), places), options);
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& axes) {
  require_same_device("meshgrid", axes);
  Shape shape, ones;
  for (const Tensor& axis : axes) {
    require_rank("meshgrid", "each input", axis, 1, "one-dimensional");
    shape.push_back(axis.numel());
    ones.push_back(1);
  }
  std::vector<Tensor> grids(axes.size());
  for (int i = 0; i < shape.rank(); ++i)
    grids[i] = expand(reshape(axes[i], ones.with(i, shape[i])), shape);
  return grids;
}

Tensor pixel_grid(int64_t height, int64_t width, const TensorOptions& options) {
  const std::vector<Tensor> grids = meshgrid({arange(height, options), arange(width, options)});
  return to(unsqueeze(stack({grids[1], grids[0]}), 0), options);
}

}  // namespace vt
