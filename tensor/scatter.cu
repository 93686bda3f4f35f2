#include <vistape/tensor/scatter.h>

namespace vt::detail {
namespace {

template <class A>
struct SettleSums {
  const ExactSum* sums;
  A* target;
  VT_HD void operator()(int64_t i) const { target[i] += static_cast<A>(sums[i].value()); }
};

}  // namespace

void add_exactly(const Tensor& target, const std::function<void(ExactSum*, bool)>& pass) {
  const Tensor scratch = zeros({target.numel(), sizeof(ExactSum)}, {target.device(), DType::u8});
  auto* sums = static_cast<ExactSum*>(scratch.mutable_bytes());
  for (const bool is_rehearsal : {true, false}) pass(sums, is_rehearsal);
  dispatch_float("scatter_add", target.dtype(), [&]<class T>() {
    auto* elements = target.mutable_data<Compute<T>>(target.layout());
    launch(target.device(), target.numel(), SettleSums<Compute<T>>{sums, elements}, 8);
  });
}

}  // namespace vt::detail
