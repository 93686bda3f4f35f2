#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <vistape/tensor/tensor.h>

namespace vt {

/// What some of an optimiser's parameters get that the others do not. A field left unset stays.
struct GroupOptions {
  /// Their rate is this times the optimiser's, so that a schedule moves all rates together.
  std::optional<double> lr_scale = {};
  std::optional<double> weight_decay = {};
};

/// Updates f32 or f64 parameters on one device. But for Muon's step, each method is a fixed number
/// of launches however many parameters there are. None waits for the device. Parameters that are
/// frozen, or whose gradient nothing has written since zero_grad(), are left alone. For a rule of
/// your own, see RuleOptimizer.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  virtual void step() = 0;
  void zero_grad();
  /// Scales all gradients so that their joint L2 norm is at most `max_norm`. Returns the norm that
  /// they had, as a scalar tensor.
  Tensor clip_grad_norm(double max_norm);

  double learning_rate() const { return learning_rate_; }
  void set_learning_rate(double rate);

  const std::vector<Tensor>& parameters() const { return parameters_; }
  /// Groups may overlap: one can set a rate for a subtree, and another no decay for all biases.
  void set_group(const std::vector<Tensor>& members, const GroupOptions& options);

  /// A copy of the state of each parameter i: "i.moment1" and so on, and but for Sgd, "i.steps".
  std::map<std::string, Tensor> state() const;
  /// Throws, and changes nothing, unless the names and shapes are those of state().
  void load_state(const std::map<std::string, Tensor>& saved);

 private:
  friend class Sgd;
  friend class AdamW;
  friend class Muon;
  template <class Rule>
  friend class RuleOptimizer;
  Optimizer(std::vector<Tensor> parameters, double rate, double decay, int64_t state_per_piece);

  /// The parameters, with an undefined tensor for each that is frozen or has no gradient.
  std::vector<Tensor> with_gradients(bool even_cleared) const;
  Tensor table_for(const std::vector<Tensor>& chosen);
  /// Their table, for a kernel that writes their values, or else their gradients.
  Tensor table_to_write(bool values, bool even_cleared = false);
  template <class Visit>
  void for_each_state(const Visit& visit) const;

  std::vector<Tensor> parameters_;
  std::vector<double> lr_scales_, decays_;
  double learning_rate_ = 0;
  Tensor rate_on_device_;
  Tensor moments_;
  std::map<std::vector<int64_t>, Tensor> tables_;  // By the addresses of their gradients.
};

struct SgdOptions {
  double lr = 1e-2;
  double momentum = 0.9;
  /// Added to the gradient, as an L2 penalty.
  double weight_decay = 0;
  bool nesterov = false;
};

class Sgd final : public Optimizer {
 public:
  explicit Sgd(std::vector<Tensor> parameters, const SgdOptions& options = {});
  void step() override;

 private:
  SgdOptions options_;
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// Decoupled: each step first multiplies the weights by 1 - lr * weight_decay.
  double weight_decay = 1e-2;
};

class AdamW final : public Optimizer {
 public:
  explicit AdamW(std::vector<Tensor> parameters, const AdamWOptions& options = {});
  void step() override;

 private:
  AdamWOptions options_;
};

}  // namespace vt
