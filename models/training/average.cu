// One launch, through a table like the optimisers', whose moments are the average.
#include <cmath>

#include <vistape/engine/optim/table.h>
#include <vistape/models/training/average.h>
#include <vistape/ops/layout.h>

namespace vt::detail {
namespace {

struct Approach {
  double share;
  template <class T>
  VT_HD void operator()(const Piece<T>& piece, int64_t, Lanes lanes) const {
    for (const int64_t i : lanes)
      piece.moments[i] += T(share) * (piece.values[i] - piece.moments[i]);
  }
};

}  // namespace

WeightAverage::WeightAverage(const Module& module, double decay)
    : decay_(decay),
      dtype_(module.options().dtype),
      weights_(weights_of(module)),
      average_(copy_of_weights(module)) {
  std::vector<int64_t> fields;
  for (const auto& [name, weight] : weights_.tensors) {
    for (int64_t at = 0; at < weight.numel(); at += kPieceLength) {
      const int64_t bytes = at * size_of(dtype_);
      fields.insert(fields.end(),
                    {address_of(weight) + bytes, 0, address_of(average_.tensors.at(name)) + bytes,
                     smaller(kPieceLength, weight.numel() - at), 0, 0});
    }
  }
  table_ = table_of(fields, module.device());
}

void WeightAverage::update(int64_t step) const {
  for_each_piece(table_, dtype_, Approach{(1 - decay_) / (1 - std::pow(decay_, step))});
}

void WeightAverage::exchange() const {
  for (const auto& [name, weight] : weights_.tensors) {
    const Tensor latest = clone(detach(weight));
    weight.copy_from(average_.tensors.at(name));
    average_.tensors.at(name).copy_from(latest);
  }
}

}  // namespace vt::detail
