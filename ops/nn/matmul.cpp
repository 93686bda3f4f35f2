#include <vistape/engine/capture.h>
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/matmul.h>
#include <vistape/ops/nn/bias.h>
#include <vistape/ops/support/derived.h>
#include <vistape/ops/support/gemm.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/unary.h>

namespace vt {
namespace {

// op(a) op(b), of planar tensors with equal leading axes.
struct Product {
  detail::Matrices a, b;
  Shape batch;
  detail::GemmShape shape;

  static detail::Matrices matrices(const Tensor& x, bool flip = false) {
    return {x, x.size(-1), x.size(-2) * x.size(-1), 0, flip};
  }

  Product(const Tensor& left, bool flip_a, const Tensor& right, bool flip_b)
      : a(matrices(left, flip_a)),
        b(matrices(right, flip_b)),
        batch(left.shape().sub(0, left.rank() - 2)),
        shape{left.size(flip_a ? -1 : -2), right.size(flip_b ? -2 : -1),
              left.size(flip_a ? -2 : -1), batch.numel()} {}

  Tensor plus(const Tensor& bias, const Tensor& residual) const {
    Tensor c = empty(batch.followed_by({shape.m, shape.n}), a.tensor.options());
    if constexpr (detail::kWithCuda) {
      if (bias.defined() && detail::may_tune(c.device(), c.dtype()) &&
          detail::gemm_with_bias_cuda(shape, a, b, matrices(c),
                                      detail::weight_as(bias, bias.shape(), c.options()),
                                      residual)) {
        return c;
      }
    }
    detail::gemm(shape, a, b, matrices(c));
    detail::add_bias(c, bias);
    if (residual.defined()) detail::add_into(c, c, residual);
    return c;
  }

  // A weight's gradient is summed in the weight's own precision.
  Tensor in(DType dtype) const {
    Tensor c = empty(batch.followed_by({shape.m, shape.n}), a.tensor.options(dtype));
    detail::gemm(shape, a, b, matrices(c));
    return c;
  }
};

// `after` has a GELU, or a residual just like the result, but not both.
Tensor recorded_product(std::string_view op, const Tensor& left, const Tensor& right, bool flip_b,
                        const Tensor& bias = {}, const LinearOptions& after = {}) {
  const ProfileRange range(op);
  const TensorOptions options = left.options(detail::factor_dtype(op, left, right));
  const Tensor a = to(left, options);
  const Tensor b = detail::weight_as(right, right.shape(), options);
  const DType db_dtype = right.dtype() == compute_dtype(b.dtype()) ? right.dtype() : b.dtype();
  const Tensor c = Product(a, false, b, flip_b).plus(bias, after.residual);
  const Activation activation = after.gelu ? Activation::gelu() : Activation();
  const auto backward = [=, saved = after.gelu ? c : Tensor()](const Tensor& dy, Gradients& grads) {
    grads.add(3, dy);
    const Tensor dc = dy.rank() == 2 ? detail::add_bias_backward(saved, dy, activation, grads)
                                     : to(dy, Layout::planar);
    add_weight_gradient(grads, 1, [&] {
      return (flip_b ? Product(dc, true, a, false) : Product(a, true, dc, false)).in(db_dtype);
    });
    if (grads.needed(0)) grads.add(0, Product(dc, false, b, !flip_b).in(b.dtype()));
  };
  return record(op, {a, right, bias, after.residual}, after.gelu ? gelu(c) : c, backward);
}

// One matrix for the whole batch makes one large product instead of many small ones.
Tensor times_one_matrix(std::string_view op, const Tensor& a, const Tensor& b, bool flip_b,
                        const Tensor& bias = {}, LinearOptions after = {}) {
  const Shape leading = a.shape().sub(0, a.rank() - 1);
  const auto as_matrix = [&](const Tensor& x) { return reshape(x, {leading.numel(), x.size(-1)}); };
  if (after.residual.defined()) after.residual = as_matrix(after.residual);
  // Cast first, so that the gradient passes the reshape narrow, and is widened only as it is added.
  const Tensor narrow = to(a, detail::factor_dtype(op, a, b));
  const Tensor c = recorded_product(op, as_matrix(narrow), b, flip_b, bias, after);
  return reshape(c, leading.followed_by(c.size(1)));
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const bool flip_b = options.transpose_b;
  require(a.rank() > 0 && b.rank() > 0, "matmul", "needs vectors or matrices, got ", a.shape(),
          " and ", b.shape());
  require(a.size(-1) == b.size(flip_b || b.rank() == 1 ? -1 : -2), "matmul",
          "the inner sizes must be equal, got ", a.shape(), " and ", b.shape(),
          flip_b ? " transposed" : "");
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (b.rank() == 2) return times_one_matrix("matmul", a, b, flip_b);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b, options), -2);

  const Shape batch = detail::broadcast_shapes("matmul", a.shape().sub(0, a.rank() - 2),
                                               b.shape().sub(0, b.rank() - 2));
  const auto batched = [&](const Tensor& x) {
    return expand(x, batch.followed_by(x.shape().sub(x.rank() - 2)));
  };
  return recorded_product("matmul", batched(a), batched(b), flip_b);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return fused_linear(x, weight, bias, {});
}

Tensor fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const LinearOptions& options) {
  require_rank("linear", "the weight", weight, 2, "[Out, In]");
  require(x.rank() > 0 && x.size(-1) == weight.size(1), "linear",
          "the input's last axis must match the weight's, got ", x.shape(), " and ",
          weight.shape());
  require_shape("linear", "the bias", bias, {weight.size(0)});
  const Tensor& residual = options.residual;
  require_shape("linear", "the residual", residual, x.shape().with(x.rank() - 1, weight.size(0)));
  float_inputs("linear", {x, weight, bias, residual});
  if (residual.defined() &&
      (options.gelu || residual.dtype() != detail::factor_dtype("linear", x, weight)))
    return residual + times_one_matrix("linear", x, weight, true, bias, {.gelu = options.gelu});
  return times_one_matrix("linear", x, weight, true, bias, options);
}

}  // namespace vt
