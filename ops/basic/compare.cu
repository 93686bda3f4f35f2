#include <vistape/engine/graph.h>
#include <vistape/ops/basic/operands.h>
#include <vistape/ops/reduce.h>
#include <vistape/tensor/map.h>

namespace vt {
namespace {

// The ways in which two numbers can stand; NaN is unordered.
enum Order { less = 1, same = 2, greater = 4, unordered = 8 };

struct Compare {
  static constexpr bool kTakesIntegers = true;
  int true_orders;
  VT_HD bool operator()(auto a, auto b) const {
    return (true_orders & (a < b ? less : a == b ? same : a > b ? greater : unordered)) != 0;
  }
};

struct CountTrue {
  int needed;
  VT_HD bool operator()(auto a, auto b) const { return (a != 0) + (b != 0) >= needed; }
};

struct Select {
  static constexpr bool kTakesIntegers = true;
  VT_HD auto operator()(auto condition, auto a, auto b) const { return condition != 0 ? a : b; }
};

Tensor compare(const Operand& a, const Operand& b, Compare rule) {
  const NoGrad pause;
  const detail::Operands in("compare", a, b);
  return detail::map_as<true>("compare", rule, in.a, in.b);
}

}  // namespace

Tensor operator<(const Operand& a, const Operand& b) { return compare(a, b, {less}); }
Tensor operator<=(const Operand& a, const Operand& b) { return compare(a, b, {less | same}); }
Tensor operator>(const Operand& a, const Operand& b) { return b < a; }
Tensor operator>=(const Operand& a, const Operand& b) { return b <= a; }
Tensor equal(const Operand& a, const Operand& b) { return compare(a, b, {same}); }
Tensor not_equal(const Operand& a, const Operand& b) { return compare(a, b, {~same}); }

Tensor operator&(const Tensor& a, const Tensor& b) {
  return detail::map_as<false>("and", CountTrue{2}, a, b);
}
Tensor operator|(const Tensor& a, const Tensor& b) {
  return detail::map_as<false>("or", CountTrue{1}, a, b);
}
Tensor logical_not(const Tensor& x) { return equal(x, 0); }

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const detail::Operands in("where", a, b, DType::i64, condition.device());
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
