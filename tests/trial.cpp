#include "trial.h"

Trial Trial::placed(Device device, Precision precision) const {
  Trial moved = *this;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    const DType floats =
        coordinates.contains(i) ? parameter_dtype(precision) : cli::storage_dtype(precision);
    moved.inputs[i] =
        to(inputs[i],
           {device, is_float(inputs[i].dtype()) ? floats : inputs[i].dtype(), inputs[i].layout()});
  }
  return moved;
}

Inputs Trial::run(const Mode& how, Tensor& output_gradient) const {
  const ModeScope scope(how);
  Inputs leaves = inputs;
  for (Tensor& input : leaves) {
    if (input.defined()) input = detach(input).set_requires_grad(is_float(input.dtype()));
  }
  Graph graph;
  const Tensor output = function(leaves);
  if (!output_gradient.defined())
    output_gradient = randn(output.shape(), output.options(DType::bf16, inputs[0].layout()));
  if (output.requires_grad()) graph.backward(output, to(output_gradient, output.device()));
  Inputs results = {detach(output)};
  for (const Tensor& input : leaves) {
    if (input.defined() && input.requires_grad())
      results.push_back(input.grad().defined() ? input.grad()
                                               : zeros(input.shape(), input.options()));
  }
  return results;
}

Tensor random_offsets(const Shape& shape, double size, Device device) {
  return (2 * floor(randn(shape, {device}) * (32 * size)) + 1) / 64;
}

Tensor random_weights(const Shape& shape, int axis, Device device) {
  return l1_normalize(randn(shape, {device}), axis);
}

Tensor random_guide(const Shape& volume, Device device) {
  return random_weights(volume.with(2, 5), 2, device) *
         (1 - 0.2 * rand(volume.with(2, 1), {device}));
}

Tensor channels_last(const Tensor& x) { return to(x, Layout::channels_last); }

std::vector<Trial> one_of_each_op(int64_t batch, Device device) {
  const auto values = [&](const Shape& sample) {
    return randn(Shape(batch).followed_by(sample), {device});
  };
  const auto offsets = [&](int64_t channels) {
    return random_offsets({batch, channels, 2, 2}, 1, device);
  };
  const auto map = [&] { return values({8, 2, 2}); };
  const auto guide = [&] { return values({8, 5, 2, 2}); };
  const Tensor weight = randn({8, 8, 3, 3}, {device});
  return {{FUNCTION(correlation(in[0], in[1], {1, 1, 1})), {map(), map()}},
          {FUNCTION(spatial_correlation(in[0], in[1], {.kernel_size = 2, .patch_size = 2})),
           {map(), map()}},
          {FUNCTION(warp(in[0], in[1])), {map(), offsets(2)}},
          {FUNCTION(resample2d(in[0], in[1], {.sigma = 1})), {map(), offsets(2)}},
          {FUNCTION(deform_conv(in[0], in[1], in[2], {}, {}, {.padding = 1})),
           {map(), offsets(18), weight}},
          {FUNCTION(softmax_splat(in[0], in[1], in[2])), {map(), offsets(2), offsets(1)}},
          {FUNCTION(deform_aggregate(in[0], in[1], in[2], {.kernel_size = 1, .padding = 0})),
           {values({3, 2, 8}), offsets(3), values({3, 2, 1})}},
          {FUNCTION(deformable_attention(in[0], {{2, 2}}, in[1], in[2])),
           {values({4, 1, 8}), 0.5 + 0.1 * values({2, 1, 1, 3, 2}), values({2, 1, 1, 3})}},
          {FUNCTION(neighbourhood_attention(in[0], in[1], in[0], {2})),
           {values({2, 3, 1, 8}), values({2, 3, 1, 8})}},
          {FUNCTION(sga(in[0], in[1], in[2], in[3], in[4])),
           {values({8, 2, 2, 2}), guide(), guide(), guide(), guide()}},
          {FUNCTION(lga(in[0], in[1])), {map(), values({75, 2, 2})}},
          {FUNCTION(window_merge(window_partition(in[0], {2, 1}), 8, 2, {2, 0})), {map()}},
          {FUNCTION(window_attention(in[0], in[1], 1, {2, 1})),
           {values({2, 2, 96}), randn({9, 1}, {device})}},
          {FUNCTION(concat_volume(in[0], in[1], 2)), {map(), map()}},
          {FUNCTION(CorrelationPyramid(in[0], in[1], {2, 1})(in[2])), {map(), map(), offsets(2)}},
          {FUNCTION(CorrelationPyramid(in[0], in[1], {2, 1, true, 0})(in[2])),
           {map(), map(), offsets(1)}},
          {FUNCTION(group_norm(in[0], 2)), {map()}},
          {FUNCTION(soft_argmin(in[0])), {map()}},
          {FUNCTION(conv(in[0], in[1], {}, {.padding = 1})), {map(), weight}},
          {FUNCTION(conv_transpose(in[0], in[1], {}, {.stride = 2})), {map(), weight}},
          {FUNCTION(resize(avg_pool(in[0], 2), 3)), {map()}},
          {FUNCTION(layer_norm(softmax(matmul(in[0], in[1]), 1))), {map(), values({8, 2, 5})}}};
}
