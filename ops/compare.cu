#include <vistape/engine/graph.h>
#include <vistape/ops/operands.h>
#include <vistape/ops/reduce.h>
#include <vistape/tensor/map.h>

namespace vt {
namespace {

// The answer for each way in which two numbers can stand; NaN is unordered.
struct Compare {
  bool if_less, if_equal, if_greater, if_unordered;
  template <class T>
  VT_HD bool operator()(T a, T b) const {
    return a < b ? if_less : a == b ? if_equal : a > b ? if_greater : if_unordered;
  }
};

struct CountTrue {
  int needed;
  template <class T>
  VT_HD bool operator()(T a, T b) const {
    return (a != 0) + (b != 0) >= needed;
  }
};

struct Select {
  template <class T>
  VT_HD T operator()(T condition, T a, T b) const {
    return condition != 0 ? a : b;
  }
};

Tensor compare(const Operand& a, const Operand& b, Compare rule) {
  const NoGrad pause;
  const detail::Operands in("compare", a, b);
  return detail::map_as<true>("compare", rule, in.a, in.b);
}

}  // namespace

Tensor operator<(const Operand& a, const Operand& b) {
  return compare(a, b, {true, false, false, false});
}
Tensor operator<=(const Operand& a, const Operand& b) {
  return compare(a, b, {true, true, false, false});
}
Tensor operator>(const Operand& a, const Operand& b) { return b < a; }
Tensor operator>=(const Operand& a, const Operand& b) { return b <= a; }
Tensor equal(const Operand& a, const Operand& b) {
  return compare(a, b, {false, true, false, false});
}
Tensor not_equal(const Operand& a, const Operand& b) {
  return compare(a, b, {true, false, true, true});
}

Tensor operator&(const Tensor& a, const Tensor& b) {
  return detail::map_as<false>("and", CountTrue{2}, a, b);
}
Tensor operator|(const Tensor& a, const Tensor& b) {
  return detail::map_as<false>("or", CountTrue{1}, a, b);
}
Tensor logical_not(const Tensor& x) { return equal(x, 0); }

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const detail::Operands in("where", a, b, condition.device());
  const Tensor mask = condition.dtype() == DType::u8 ? condition : not_equal(condition, 0);
  const auto backward = [mask, a = in.a.shape(), b = in.b.shape()](const Tensor& dy,
                                                                   Gradients& grads) {
    if (grads.needed(0)) grads.add(0, sum_to(where(mask, dy, 0), a));
    if (grads.needed(1)) grads.add(1, sum_to(where(mask, 0, dy), b));
  };
  const Tensor chosen = detail::map_as<true>("where", Select{}, mask, in.a, in.b);
  return to(record("where", {in.a, in.b}, chosen, backward), in.result);
}

}  // namespace vt
