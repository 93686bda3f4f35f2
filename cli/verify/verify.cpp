#include "verify.h"

#include <iomanip>

#include <vistape/data/formats/json.h>

namespace vt::cli {
namespace {

struct Comparison {
  std::string tensor;
  double error, tolerance;
  bool passed() const { return error <= tolerance; }
};

// The repeatable values of tests/reference/fill.py.
Tensor stand_in_noise(const std::string& name, const Shape& shape) {
  uint64_t state = 0xCBF29CE484222325;
  for (const char letter : name) state = (state ^ static_cast<uint8_t>(letter)) * 0x100000001B3;
  Tensor noise = empty(shape);
  std::generate_n(noise.mutable_data<float>(), noise.numel(), [&] {
    return static_cast<float>(RandomStream::mix(state += RandomStream::kGamma) >> 40) * 0x1p-23F -
           1;
  });
  return noise;
}

Tensor stand_in_parameter(const std::string& name, const Shape& shape) {
  const Tensor noise = to(stand_in_noise(name, shape), DType::f64);
  if (shape.rank() > 1)
    return to(noise * std::sqrt(3 / static_cast<double>(shape.sub(1).numel())), DType::f32);
  return to(noise / 4 + (name.ends_with("weight") || name.ends_with("running_var") ? 1 : 0),
            DType::f32);
}

template <class Value>
Value entry(const std::string& source, const std::map<std::string, Value>& map,
            const std::string& key) {
  require(map.contains(key), source, "is not a complete case: it has no '", key, "'");
  return map.at(key);
}

std::vector<Comparison> verify_op(const std::string& source, const TensorFile& file, Device device,
                                  Precision precision) {
  OpCase given{file.metadata.at("op"), entry(source, file.metadata, "params"), {}};
  for (const auto& [name, tensor] : file.tensors) {
    if (name.starts_with("in.")) given.inputs[name.substr(3)] = tensor;
  }
  const OpCase placed = given.placed(device, precision);
  const Tensor output_gradient =
      to(entry(source, file.tensors, "grad_out"), storage_dtype(precision));
  const Tensors actual = placed.run(output_gradient);
  // Rounding the inputs to bf16 can move an argmax, so the yardstick starts from the rounded ones.
  const Tensors expected = precision == Precision::bf16
                               ? placed.placed({}, Precision::f64).run(output_gradient)
                               : file.tensors;

  double tolerance = op_tolerance(precision);
  if (given.op == "resample2d" && precision == Precision::f32 &&
      min(slice(given.inputs["flow"], 1, 2)).item() < 0.1)
    tolerance = 1e-3;
  std::vector<Comparison> comparisons;
  for (const auto& [name, tensor] : actual)
    comparisons.push_back({name, relative_error(tensor, entry(source, expected, name)), tolerance});
  return comparisons;
}

std::vector<Comparison> verify_model(const std::string& source, const TensorFile& file,
                                     Device device, Precision precision) {
  const std::string name = entry(source, file.metadata, "model");
  const bool rounded = precision >= Precision::tf32;
  if (rounded && name == "ganet-11") return {};
  const auto json = [&](const std::string& key) {
    return detail::parse_json(source, entry(source, file.metadata, key));
  };
  const auto model =
      make_model(name, {device, parameter_dtype(precision)}, json("params").get<ModelOptions>());
  for (const NamedTensor& weight : model->named_tensors())
    weight.tensor.copy_from(stand_in_parameter(weight.name, weight.tensor.shape()));
  std::vector<Tensor> inputs;  // In the order of their names: first and second, left and right.
  for (const auto& [input, sizes] :
       json("inputs").get<std::map<std::string, std::vector<int64_t>>>()) {
    inputs.push_back(to(stand_in_noise(input, {sizes.begin(), sizes.end()}), model->options()));
  }
  inputs.resize(2);

  std::vector<Comparison> comparisons;
  const auto compare = [&](const std::string& key, const Tensor& actual, double tolerance) {
    const Tensor expected = entry(source, file.tensors, key);
    comparisons.push_back(
        {key, relative_error(actual, actual.rank() == 0 ? reshape(expected, {}) : expected),
         precision == Precision::f64 ? 1e-8 : tolerance});
  };
  const double output_tolerance = rounded ? 3e-2 : 1e-3;
  model->set_training(false);
  compare("eval", model->outputs(inputs[0], inputs[1])[0], output_tolerance);
  model->set_training(true);
  Graph graph;
  Tensor loss = zeros({}, model->options());
  int index = 0;
  for (const Tensor& output : model->outputs(inputs[0], inputs[1])) {
    compare(text("train.", index++), output, output_tolerance);
    loss = loss + mean(square(output));
  }
  graph.backward(loss);
  for (const NamedTensor& weight : model->named_tensors()) {
    if (weight.is_parameter && !rounded)
      compare("grad_norm." + weight.name, norm(weight.tensor.grad()),
              name == "ganet-11" ? 1e-1 : 2e-2);
  }
  return comparisons;
}

// Of a model's hundreds of gradient norms, shows the worst and any that fail.
void print_errors(const std::vector<Comparison>& comparisons, std::ostream& out) {
  const Comparison* worst = nullptr;
  const auto print = [&](const Comparison& c) {
    out << "  " << c.tensor << ' ' << std::scientific << std::setprecision(1) << c.error;
    if (!c.passed()) out << " > " << c.tolerance;
  };
  for (const Comparison& c : comparisons) {
    if (!c.passed() || !c.tensor.starts_with("grad_norm.")) {
      print(c);
    } else if (worst == nullptr || c.error > worst->error) {
      worst = &c;
    }
  }
  if (worst != nullptr) print(*worst);
}

// Empty where a model is too sensitive to be judged at this precision.
std::vector<Comparison> verify_case(const Path& path, Device device, Precision precision) {
  const TensorFile file = load_safetensors(path);
  require(file.metadata.contains("op") || file.metadata.contains("inputs"), path.string(),
          "is neither an op case nor a model case");
  const ModeScope scope(mode());
  mode().precision = precision;
  return (file.metadata.contains("op") ? verify_op : verify_model)(path.string(), file, device,
                                                                   precision);
}

std::vector<Path> case_files(const std::vector<Path>& paths) {
  std::vector<Path> files;
  for (const Path& path : paths) {
    if (!std::filesystem::is_directory(path)) {
      files.push_back(path);
      continue;
    }
    const auto before = std::ssize(files);
    for (const auto& file : std::filesystem::recursive_directory_iterator(path)) {
      if (extension_of(file.path()) == ".safetensors") files.push_back(file.path());
    }
    require(std::ssize(files) > before, path.string(), "holds no .safetensors cases");
    std::sort(files.begin() + before, files.end());
  }
  return files;
}

}  // namespace

bool verify_all(const std::vector<Path>& paths, Device device,
                const std::vector<Precision>& precisions, std::ostream& out) {
  int passed = 0;
  int failed = 0;
  int skipped = 0;
  for (const Path& path : case_files(paths)) {
    for (const Precision precision : precisions) {
      const std::vector<Comparison> comparisons = verify_case(path, device, precision);
      const bool holds = std::all_of(comparisons.begin(), comparisons.end(),
                                     [](const Comparison& c) { return c.passed(); });
      ++(comparisons.empty() ? skipped : holds ? passed : failed);
      out << (comparisons.empty() ? "skip "
              : holds             ? "ok   "
                                  : "FAIL ")
          << path.stem().string() << ' ' << device << ' ' << precision;
      print_errors(comparisons, out);
      out << (comparisons.empty() ? "  too sensitive to judge at this precision" : "") << std::endl;
    }
  }
  out << passed << " passed, " << failed << " failed, " << skipped << " skipped\n";
  require(passed + failed > 0, "verify", "no case could be judged at this precision");
  return failed == 0;
}

}  // namespace vt::cli
