#pragma once

#include <vistape/tensor/tensor.h>

// An empty list of axes means all of them. With `keepdim`, reduced axes stay, with size 1. Sums
// are made in f32 or better, in the same order every time.
namespace vt {

/// Integers sum to i64.
Tensor sum(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// Integers give f32.
Tensor mean(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// Divides by the count, not by one less.
Tensor variance(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// The L2 norm. Its gradient at zero is zero.
Tensor norm(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// log(sum(exp(x))), without overflow. Integers give f32.
Tensor logsumexp(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// Ties share the gradient equally. NaN wins.
Tensor max(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
Tensor min(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
/// i64 positions; the first of equals.
Tensor argmax(const Tensor& x, int axis, bool keepdim = false);
Tensor argmin(const Tensor& x, int axis, bool keepdim = false);

struct TopK {
  Tensor values, indices;
};
/// The k largest or smallest along `axis`, in that order. The first of equals comes first, and NaN
/// counts as the largest.
TopK topk(const Tensor& x, int64_t k, int axis, bool largest = true);
/// All of `axis` in order, by the same rules.
TopK sort(const Tensor& x, int axis = -1, bool descending = false);

/// Running sums. Integers sum to i64.
Tensor cumsum(const Tensor& x, int axis);

/// Undoes broadcasting: sums x down to `shape`. For backward closures.
Tensor sum_to(const Tensor& x, const Shape& shape);

}  // namespace vt
