#include <iomanip>

#include <vistape/engine/gradcheck.h>
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/random.h>

namespace vt {
namespace {

Tensor double_leaf(const Tensor& input) {
  if (!input.defined() || !is_float(input.dtype())) return input;
  return detail::copied(input, input.options(DType::f64, input.layout())).set_requires_grad();
}

// Runs backward from a random weighting of the output, so that errors cannot cancel, and returns
// it.
std::vector<double> backward_from_random(const TensorFunction& function,
                                         const std::vector<Tensor>& leaves) {
  Graph graph;
  const Tensor output = function(leaves);
  require(output.dtype() == DType::f64, "gradcheck",
          "the function must give f64 for f64 inputs, got ", output.dtype());
  RandomStream stream(1, 0);
  std::vector<double> weights(output.numel());
  for (double& weight : weights) weight = stream.normal();
  if (output.requires_grad())
    graph.backward(output, from_values(weights, output.shape(), output.options(output.layout())));
  return weights;
}

}  // namespace

GradcheckResult gradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options) {
  require(options.step > 0 && options.max_elements > 0, "gradcheck",
          "step and max_elements must be positive, got ", options.step, " and ",
          options.max_elements);
  std::vector<Tensor> leaves(inputs.size());
  std::transform(inputs.begin(), inputs.end(), leaves.begin(), double_leaf);
  const std::vector<double> weights = backward_from_random(function, leaves);

  const NoGrad pause;
  GradcheckResult result;
  double worst = options.tolerance;
  for (size_t input = 0; input < leaves.size(); ++input) {
    const Tensor& leaf = leaves[input];
    if (!leaf.defined() || !leaf.requires_grad()) continue;
    const std::vector<double> values = leaf.to_vector<double>();
    const std::vector<double> analytic = leaf.grad().defined() ? leaf.grad().to_vector<double>()
                                                               : std::vector<double>(values.size());
    const auto output_with = [&](int64_t index, double change) {
      std::vector<double> moved = values;
      moved[index] += change;
      std::vector<Tensor> arguments = leaves;
      arguments[input] = from_values(moved, leaf.shape(), leaf.options(leaf.layout()));
      return function(arguments).to_vector<double>();
    };

    const int64_t checked = std::min(leaf.numel(), options.max_elements);
    RandomStream stream(2, 0);
    for (int64_t i = 0; i < checked; ++i) {
      const int64_t first = i * leaf.numel() / checked;
      const int64_t index = first + stream.below((i + 1) * leaf.numel() / checked - first);
      const std::vector<double> above = output_with(index, options.step);
      const std::vector<double> below = output_with(index, -options.step);
      double numerical = 0;
      for (size_t k = 0; k < weights.size(); ++k) numerical += weights[k] * (above[k] - below[k]);
      numerical /= 2 * options.step;

      const double error = std::abs(analytic[index] - numerical) / (1 + std::abs(numerical));
      if (error <= worst) continue;
      result = {false,
                text(std::setprecision(9), "input ", input, " at ", leaf.shape().position_of(index),
                     ": backward gave ", analytic[index], ", finite differences give ", numerical)};
      if (std::isnan(error)) return result;
      worst = error;
    }
  }
  return result;
}

}  // namespace vt
