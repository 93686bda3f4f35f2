#include <vistape/engine/optim/table.h>
#include <vistape/tensor/backend/copy.h>

namespace vt {

using detail::kPieceLength;

// Calls visit(name, parameter, place in moments_) for each moment of each parameter, and with an
// undefined parameter for its step count.
template <class Visit>
void Optimizer::for_each_state(const Visit& visit) const {
  int64_t first = 0;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor& parameter = parameters_[i];
    const int64_t pieces = ceil_div(parameter.numel(), kPieceLength);
    const detail::View mine = detail::View::of(moments_).narrowed(0, first, pieces);
    first += pieces;
    for (int64_t at = 0; at < moments_.size(1) && pieces > 0; at += kPieceLength) {
      const bool is_count = at + kPieceLength > moments_.size(1);
      const std::string name = is_count ? "steps" : text("moment", 1 + at / kPieceLength);
      visit(text(i, ".", name), is_count ? Tensor() : parameter,
            mine.narrowed(1, at, is_count ? 1 : kPieceLength));
    }
  }
}

std::map<std::string, Tensor> Optimizer::state() const {
  std::map<std::string, Tensor> named;
  for_each_state([&](const std::string& name, const Tensor& like, const detail::View& place) {
    const Tensor pieces = detail::gathered(moments_, place, Layout::planar);
    named[name] = like.defined() ? detail::alias(pieces, like.shape(), like.layout())
                                 : detail::alias(pieces, {});
  });
  return named;
}

void Optimizer::load_state(const std::map<std::string, Tensor>& saved) {
  const std::map<std::string, Tensor> wanted = state();
  for (const auto& [name, tensor] : wanted) {
    require(saved.contains(name) && saved.at(name).shape() == tensor.shape(), "Optimizer",
            "the saved state has no ", name, " of shape ", tensor.shape());
  }
  require(saved.size() == wanted.size(), "Optimizer", "the saved state has ", saved.size(),
          " tensors instead of ", wanted.size());
  for_each_state([&](const std::string& name, const Tensor& like, const detail::View& place) {
    const Tensor pieces = zeros(place.shape, moments_.options());
    if (like.defined()) {
      detail::alias(pieces, like.shape(), like.layout()).copy_from(saved.at(name));
    } else {
      pieces.fill(saved.at(name).item());
    }
    detail::copy_view(moments_, place, pieces, detail::View::of(pieces));
  });
}

}  // namespace vt
