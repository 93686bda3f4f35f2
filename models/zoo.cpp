#include <vistape/models/cascade.h>
#include <vistape/models/flownet_c.h>
#include <vistape/models/flownet_toy.h>
#include <vistape/models/ganet.h>
#include <vistape/models/ganet_toy.h>
#include <vistape/models/raft.h>
#include <vistape/models/swin.h>
#include <vistape/models/zoo.h>

namespace vt {
namespace {

template <class Options>
Options with_values(std::string_view model, Options options, ModelOptions values) {
  std::string known;
  options.visit([&]<class Field>(const char* name, Field& field) {
    known += detail::text(known.empty() ? "" : ", ", name);
    const auto given = values.extract(name);
    if (given.empty()) return;
    const double value = given.mapped();
    constexpr double kLargest = 1 << 20;
    require(
        value >= 0 && value <= kLargest && static_cast<double>(static_cast<Field>(value)) == value,
        model, "the option ", name, " cannot be ", value);
    field = static_cast<Field>(value);
  });
  if (!values.empty()) fail(model, "has no option ", values.begin()->first, "; it has ", known);
  return options;
}

}  // namespace

std::vector<std::string> model_names() {
  return {"flownet-toy", "flownet-c",  "ganet-toy",    "ganet-11",      "swin-toy",
          "swin-t",      "raft-small", "cascade-flow", "cascade-stereo"};
}

Task task_of(std::string_view name) {
  std::string known;
  for (const std::string& model : model_names()) {
    if (model == name)
      return name.starts_with("swin")                                ? Task::classes
             : name.starts_with("ganet") || name.ends_with("stereo") ? Task::stereo
                                                                     : Task::flow;
    known += detail::text(" ", model);
  }
  fail("model", "there is no '", name, "'; choose from", known);
}

std::unique_ptr<Model> make_model(std::string_view name, const Scope& scope,
                                  const ModelOptions& options) {
  task_of(name);
  if (name == "flownet-toy")
    return std::make_unique<FlowNetToy>(scope, with_values(name, FlowNetToyOptions{}, options));
  if (name == "ganet-toy")
    return std::make_unique<GaNetToy>(scope, with_values(name, GaNetToyOptions{}, options));
  if (name == "ganet-11")
    return std::make_unique<GaNet11>(scope, with_values(name, GaNet11Options{}, options));
  if (name == "swin-toy")
    return std::make_unique<SwinToy>(scope, with_values(name, SwinToyOptions{}, options));
  if (name == "swin-t")
    return std::make_unique<SwinT>(scope, with_values(name, SwinOptions{}, options));
  if (name == "raft-small")
    return std::make_unique<RaftSmall>(scope, with_values(name, RaftSmallOptions{}, options));
  if (name == "cascade-flow")
    return std::make_unique<CascadeFlow>(scope, with_values(name, CascadeFlowOptions{}, options));
  if (name == "cascade-stereo")
    return std::make_unique<CascadeStereo>(scope,
                                           with_values(name, CascadeStereoOptions{}, options));
  if (!options.empty()) fail(name, "has no option ", options.begin()->first, "; it has none");
  return std::make_unique<FlowNetC>(scope);
}

}  // namespace vt
