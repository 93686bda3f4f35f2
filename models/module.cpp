#include <set>

#include <vistape/models/module.h>
#include <vistape/tensor/backend/copy.h>

namespace vt {

struct Scope::Tree {
  TensorOptions options;
  std::vector<NamedTensor> tensors = {};
  bool training = true;
  std::set<std::string> frozen_buffers = {};
};

Scope::Scope(Device device, DType dtype) : tree_(std::make_shared<Tree>(Tree{{device, dtype}})) {
  require(dtype == compute_dtype(dtype), "Scope", "parameters must be f32 or f64, got ", dtype,
          "; for bf16, keep f32 weights and set mode().precision");
}

Scope Scope::operator/(std::string_view name) const {
  Scope inner = *this;
  inner.prefix_.append(name).push_back('.');
  return inner;
}

TensorOptions Scope::options(Layout layout) const {
  return {tree_->options.device, tree_->options.dtype, layout};
}
Tensor Scope::parameter(std::string_view name, const Tensor& initial) const {
  return add(name, initial, true);
}
Tensor Scope::buffer(std::string_view name, const Tensor& initial) const {
  return add(name, initial, false);
}

Tensor Scope::add(std::string_view name, const Tensor& initial, bool is_parameter) const {
  const std::string full_name = text(prefix_, name);
  for (const NamedTensor& other : tree_->tensors) {
    require(other.name != full_name, "Scope", "two tensors are named ", full_name,
            "; give each layer its own place, as in scope / \"conv1\"");
  }
  Tensor tensor = detail::copied(initial, options(initial.layout()));
  tree_->tensors.push_back({full_name, tensor.set_requires_grad(is_parameter), is_parameter});
  return tensor;
}

std::vector<NamedTensor> Module::named_tensors() const {
  std::vector<NamedTensor> mine;
  for (const NamedTensor& entry : scope_.tree_->tensors) {
    if (entry.name.starts_with(scope_.prefix_))
      mine.push_back({entry.name.substr(scope_.prefix_.size()), entry.tensor, entry.is_parameter});
  }
  return mine;
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> trained;
  for (const NamedTensor& entry : named_tensors())
    if (entry.is_parameter) trained.push_back(entry.tensor);
  return trained;
}

int64_t Module::parameter_count() const {
  int64_t count = 0;
  for (const Tensor& parameter : parameters()) count += parameter.numel();
  return count;
}

bool Module::is_training() const {
  for (const Evaluating* each = Evaluating::newest(); each != nullptr; each = each->next())
    if (each->tree == scope_.tree_.get()) return false;
  return scope_.tree_->training;
}

void Module::set_training(bool training) const { scope_.tree_->training = training; }

bool Module::updates(std::string_view buffer) const {
  return is_training() && !scope_.tree_->frozen_buffers.contains(text(scope_.prefix_, buffer));
}

std::vector<NamedTensor> Module::tensors_in(std::string_view part) const {
  if (part.empty()) return named_tensors();
  const std::string start = text(part, part.ends_with('.') ? "" : ".");
  std::vector<NamedTensor> inside;
  std::set<std::string> parts;
  for (const NamedTensor& entry : named_tensors()) {
    if ((entry.name + '.').starts_with(start)) inside.push_back(entry);
    parts.insert(entry.name.substr(0, entry.name.find('.')));
  }
  std::string known;
  for (const std::string& name : parts) known += ' ' + name;
  require(!inside.empty(), "freeze", "no part is named '", part, "'; the outermost are", known);
  return inside;
}

void Module::freeze(std::string_view part, bool frozen) const {
  for (const NamedTensor& entry : tensors_in(part))
    if (entry.is_parameter) entry.tensor.set_requires_grad(!frozen);
  freeze_norm(part, frozen);
}

void Module::freeze_norm(std::string_view part, bool frozen) const {
  for (const NamedTensor& entry : tensors_in(part)) {
    scope_.tree_->frozen_buffers.erase(scope_.prefix_ + entry.name);
    if (frozen && !entry.is_parameter)
      scope_.tree_->frozen_buffers.insert(scope_.prefix_ + entry.name);
  }
}

}  // namespace vt
