#include <iostream>

#include <vistape/data/field.h>
#include <vistape/data/formats/raster.h>
#include <vistape/data/image.h>
#include <vistape/ops/ops.h>

#include "outputs.h"

namespace vt::cli {
namespace {

// What a file holds is told from its samples as they are stored.
using detail::Meaning, detail::Raster;

// Without --kind, floats tell by their channels, and whole numbers are an image unless they have a
// scale.
std::string kind_of(const ConvertFlags& flags, const Raster& raster) {
  if (!flags.kind.empty()) return flags.kind;
  if ((raster.white == 0 && raster.channels == 2) || extension_of(flags.output) == ".flo")
    return "flow";
  if (flags.scale) return "disparity";
  if (raster.white != 0) {
    require(extension_of(flags.output) != ".pfm" || !raster.is_grey(), flags.input,
            "may be an image or a disparity; give --kind, and for 8-bit disparity its --scale");
    return "image";
  }
  if (raster.channels == 1) return "disparity";
  const Tensor third = slice(raster.decoded(Meaning::colours), 0, 2);
  return raster.channels == 3 && max(abs(third)).item() == 0 ? "flow" : "image";
}

void round_weights(const ConvertFlags& flags) {
  require_writable({Output{flags.output}}, {flags.input});
  TensorFile weights = trained_weights(load_safetensors(flags.input));
  for (auto& [name, tensor] : weights.tensors)
    if (is_float(tensor.dtype())) tensor = to(tensor, DType::bf16);
  save_safetensors(flags.output, weights);
  std::cout << weights.tensors.size() << " tensors in bf16\n";
}

}  // namespace

void run_convert(const ConvertFlags& flags) {
  if (flags.bf16) return round_weights(flags);
  require(!flags.output.empty() || !flags.picture.empty(), "convert",
          "give OUT, --picture or both");
  detail::InputFile file(flags.input);
  const Raster raster = raster_header(file, text("a .flo, or ", detail::kAnyImage)).read();
  const std::string kind = kind_of(flags, raster);
  require(!file.starts_with(detail::kFloTag) || kind == "flow", flags.input, "holds flow, not ",
          kind);
  require_writable({{flags.output, kind}, {flags.picture, "image"}}, {flags.input});
  require(!flags.scale || kind == "disparity", "--scale", "applies to disparity, not to ", kind);

  const std::string format = extension_of(flags.output);
  // The scale describes whichever file holds whole numbers; the input, if both do or neither does.
  const bool scales_output =
      raster.white == 0 && flags.scale != -1 && (format == ".png" || format == ".pgm");
  Tensor values;
  if (kind == "flow") {
    values = read_flow(flags.input);
    if (!flags.output.empty()) write_flow(flags.output, values);
  } else if (kind == "disparity") {
    values = read_disparity(flags.input, scales_output ? std::nullopt : flags.scale);
    if (!flags.output.empty())
      write_disparity(flags.output, values, scales_output ? flags.scale.value_or(256) : 256);
  } else {
    values = as_image(flags.input, raster).decoded(Meaning::colours);
    // In a .npy, one channel would read back as disparity.
    if (raster.channels < 3 && format != ".npy" && format != ".pfm")
      values = slice(values, 0, 0, 1);
    if (!flags.output.empty()) write_image(flags.output, values, {raster.unit > 255 ? 16 : 8});
  }
  if (!flags.picture.empty())
    write_image(flags.picture, kind == "image" ? values : field_picture(values));
  std::cout << kind << " of " << values.size(-1) << "x" << values.size(-2) << " pixels"
            << (flags.kind.empty() && kind == "image" && raster.white > 255
                    ? "; for KITTI's flow or disparity, give --kind"
                    : "")
            << '\n';
}

}  // namespace vt::cli
