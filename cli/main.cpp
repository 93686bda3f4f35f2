#include <CLI/CLI.hpp>

#include <iostream>

#include "commands.h"
#include "verify.h"

namespace vt::cli {
namespace {

void add_setup_flags(CLI::App& command, Setup& setup, const std::string& default_precision) {
  command.add_option("--device", setup.device, "auto, cpu, cuda or cuda:N (default: auto)");
  command.add_option("--precision", setup.precision,
                     "f64, f32, tf32 or bf16 (default: " + default_precision + ")");
}

void add_model_option(CLI::App& command, ModelOptions& options, const std::string& flag,
                      const std::string& help) {
  std::string name = flag.substr(2);
  std::replace(name.begin(), name.end(), '-', '_');
  command.add_option_function<double>(
      flag, [&options, name](double value) { options[name] = value; }, help);
}

void add_weights_flags(CLI::App& command, WeightsFlags& flags) {
  command.add_option("WEIGHTS", flags.path, "A .safetensors file")->required();
  command.add_option("--model", flags.model, "The model, if the file does not name it");
  add_model_option(command, flags.options, "--max-disparity",
                   "Stereo: search up to this many pixels (default: as trained)");
}

void add_train(CLI::App& app, Setup& setup, TrainFlags& flags) {
  CLI::App& command = *app.add_subcommand("train", "Train a model");
  command.footer("Example: vistape train flownet-toy --minutes 2 --out runs/flow");
  command
      .add_option("MODEL", flags.model,
                  "flownet-toy, flownet-c, ganet-toy, ganet-11, swin-toy or swin-t")
      ->required();
  command.add_option("--data", flags.data, "synthetic (the default)");
  CLI::Option* steps = command.add_option("--steps", flags.steps, "Train for this many steps")
                           ->check(CLI::Range(int64_t{1}, int64_t{1} << 40));
  command.add_option("--minutes", flags.minutes, "Train for at most this long (default: 2)")
      ->check(CLI::Range(1e-6, 1e9))
      ->excludes(steps);
  command.add_option("--out", flags.out, "The folder for results (default: a new one under runs/)");
  command.add_option("--init", flags.init, "Start from these weights");
  command.add_option("--batch", flags.batch, "Samples a step")->check(CLI::Range(1, 1 << 20));
  command.add_option("--crop", flags.crop, "The training images' size, as HEIGHTxWIDTH");
  command.add_option("--lr", flags.lr, "The peak learning rate")->check(CLI::Range(1e-12, 1e12));
  command.add_option("--seed", setup.seed, "For the weights and the scenes (default: 0)");
  add_setup_flags(command, setup, "tf32");
  add_model_option(command, flags.options, "--max-disparity",
                   "ganet: the disparity range in pixels");
  add_model_option(command, flags.options, "--width", "flownet-toy: the decoder's channels");
  add_model_option(command, flags.options, "--stochastic-depth",
                   "swin: the chance of skipping the last block");
  ModelOptions& options = flags.options;
  command.add_flag_callback(
      "--gaussian", [&] { options["gaussian"] = 1; }, "flownet-toy: warp by Gaussian resampling");
  command.add_flag_callback(
      "--deformable", [&] { options["deformable"] = 1; }, "flownet-toy: add a deformable layer");
  command.add_flag_callback(
      "--no-aggregation", [&] { options["aggregation"] = 0; }, "ganet-toy: leave out SGA and LGA");
  command.callback([&] { run_train(setup, flags); });
}

void add_predict(CLI::App& app, Setup& setup, PredictFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("predict", "Estimate flow or disparity, or classify an image");
  command.footer(
      "Example: vistape predict runs/flow/model.safetensors a.png b.png -o flow.flo --picture "
      "flow.png");
  add_weights_flags(command, flags.weights);
  command.add_option("IMAGES", flags.images, "Two images, or one for a classifier")->required();
  command.add_option("-o,--output", flags.output,
                     "Write the flow as .flo, or the disparity as .pfm");
  command.add_option("--picture", flags.picture, "Write the result in colour, as .png");
  command.add_option("--labels", flags.labels, "A text file with one class name a line");
  add_setup_flags(command, setup, "tf32");
  command.callback([&] { run_predict(setup, flags); });
}

void add_eval(CLI::App& app, Setup& setup, EvalFlags& flags) {
  CLI::App& command = *app.add_subcommand("eval", "Score a model against ground truth");
  command.footer("Example: vistape eval runs/flow/model.safetensors pairs.txt --json");
  add_weights_flags(command, flags.weights);
  command
      .add_option("DATA", flags.data,
                  "A list file of 'first second truth [scale]' lines, or synthetic")
      ->required();
  command.add_flag("--json", flags.json, "Print JSON instead of a table");
  add_setup_flags(command, setup, "tf32");
  command.callback([&] { run_eval(setup, flags); });
}

void add_verify(CLI::App& app, Setup& setup, std::vector<std::string>& cases) {
  CLI::App& command =
      *app.add_subcommand("verify", "Check ops and models against reference values");
  command.footer("Example: vistape verify tests/cases/ops --device cpu");
  command.add_option("CASES", cases, "Case files, or folders of them")->required();
  add_setup_flags(command, setup, "f64, then f32");
  command.callback([&] {
    const Device device = setup.start();
    const std::vector<Precision> precisions = setup.precision.empty()
                                                  ? std::vector{Precision::f64, Precision::f32}
                                                  : std::vector{mode().precision};
    require(verify_all({cases.begin(), cases.end()}, device, precisions, std::cout), "verify",
            "a case is past its tolerance");
  });
}

int run(int argc, char** argv) {
  CLI::App app("A small autodiff engine for vision", "vistape");
  app.footer("Example: vistape train flownet-toy --minutes 2\nEach command has its own --help.");
  app.set_version_flag("--version", VISTAPE_VERSION);
  app.require_subcommand(0, 1);
  Setup setup;
  TrainFlags train;
  PredictFlags predict;
  EvalFlags eval;
  std::vector<std::string> cases;
  add_train(app, setup, train);
  add_predict(app, setup, predict);
  add_eval(app, setup, eval);
  add_verify(app, setup, cases);
  app.add_subcommand("info", "Show the version, devices and libraries")
      ->footer("Example: vistape info")
      ->callback(run_info);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  if (app.get_subcommands().empty()) std::cerr << app.help();
  require(std::cout.flush().good(), "output", "standard output cannot be written");
  return app.get_subcommands().empty() ? 2 : 0;
}

}  // namespace

Device Setup::start() const {
  const Device chosen = Device::parse(device);
  if (!precision.empty()) mode().precision = parse_precision(precision);
  if (device == "auto" && !chosen.is_cuda())
    std::cerr << "vistape: using the CPU, as " << why_no_cuda() << '\n';
  manual_seed(seed);
  return chosen;
}

}  // namespace vt::cli

int main(int argc, char** argv) {
  try {
    return vt::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::cout.flush();
    std::cerr << "vistape: " << error.what() << '\n';
    return 1;
  }
}
