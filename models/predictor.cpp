#include <cmath>
#include <list>
#include <optional>

#include <vistape/engine/capture.h>
#include <vistape/models/predictor.h>
#include <vistape/ops/ops.h>
#include <vistape/ops/support/derived.h>
#include <vistape/tensor/mode.h>

namespace vt {
namespace {

std::string form_of(const Tensor& x) {
  return x.defined() ? text(x.shape(), x.dtype(), x.layout() == detail::kNhwc) : "none";
}

}  // namespace

struct Predictor::Kept {
  struct Size {
    std::string form;
    Tensor first = {}, second = {};
    std::optional<CapturedStep> step = {};
  };
  Mode how = mode();
  detail::DerivedStore weights;
  std::list<Size> sizes;  // The latest first.
};

Predictor::Predictor(const Model& model, int64_t most_sizes)
    : model_(model), most_sizes_(most_sizes) {
  require(most_sizes > 0, "Predictor", "most_sizes must be positive, got ", most_sizes);
}

Predictor::~Predictor() = default;

Tensor Predictor::operator()(const Tensor& first, const Tensor& second) {
  // A caller's own capture would outlive what is kept here.
  if (detail::is_capturing()) return model_.predict(first, second);
  if (kept_ == nullptr || kept_->how != mode() || kept_->weights.is_stale())
    kept_ = std::make_unique<Kept>();
  std::list<Kept::Size>& sizes = kept_->sizes;
  const std::string form = text(form_of(first), form_of(second), model_.max_disparity());
  const auto size =
      std::find_if(sizes.begin(), sizes.end(), [&](const auto& s) { return s.form == form; });
  if (size == sizes.end()) {
    Tensor result = model_.predict(first, second);
    sizes.emplace_front().form = form;
    if (std::ssize(sizes) > most_sizes_) sizes.pop_back();
    return result;
  }
  sizes.splice(sizes.begin(), sizes, size);

  const detail::Override keeping(detail::DerivedStore::current, &kept_->weights);
  if (!model_.device().is_cuda()) return model_.predict(first, second);
  for (const auto& [kept, given] : {std::pair(&size->first, first), {&size->second, second}}) {
    if (!given.defined()) continue;
    if (!kept->defined())
      *kept = empty(given.shape(), {model_.device(), given.dtype(), given.layout()});
    kept->copy_from(given);
  }
  if (!size->step) {
    size->step.emplace(model_.device(),
                       [this, size] { return model_.predict(size->first, size->second); });
  }
  return (*size->step)();
}

Tensor Predictor::at_scale(const Tensor& first, const Tensor& second, double scale) {
  require(model_.info().task != Task::classes, "at_scale", "applies to flow and stereo");
  require(scale >= 0.01 && scale <= 8, "at_scale", "scale must be from 0.01 to 8, got ", scale);
  require(first.rank() == 4 && second.shape() == first.shape(), "at_scale",
          "needs two images [N, 3, H, W] of one size, got ", first.shape(), " and ",
          second.shape());
  const Ints size = first.shape().sub(2);
  Ints working;
  for (const int64_t side : size)
    working.push_back(std::max<int64_t>(1, std::llround(static_cast<double>(side) * scale)));
  if (working == size) return (*this)(first, second);
  const auto scaled = [&](const Tensor& image) {
    const Tensor there = detail::unit_range("at_scale", detach(image), {model_.device()});
    // Means over areas, since interpolation would alias fine texture differently in the two views.
    return scale < 1 ? adaptive_avg_pool(there, working) : resize(there, working);
  };
  const Tensor field = (*this)(scaled(first), scaled(second));
  if (model_.info().task == Task::flow) return resize_flow(field, size);
  return squeeze(resize(unsqueeze(field, 1), size), 1) * size[1] / working[1];
}

}  // namespace vt
