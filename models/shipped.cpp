// The trained models are linked in, so that their names work wherever a program is moved.
#include <vistape/models/weights.h>

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared.
#define VT_EMBED(symbol, model)                                                        \
  asm(".pushsection .rodata\n" #symbol ": .incbin \"" VISTAPE_PRETRAINED_DIR "/" model \
      ".safetensors\"\n" #symbol "_end:\n.popsection");                                \
  extern "C" [[gnu::visibility("hidden")]] const char symbol[], symbol##_end[]
// NOLINTEND(bugprone-macro-parentheses)

VT_EMBED(vistape_cascade_flow, "cascade-flow");
VT_EMBED(vistape_cascade_stereo, "cascade-stereo");
VT_EMBED(vistape_flownet_toy, "flownet-toy");
VT_EMBED(vistape_ganet_toy, "ganet-toy");

bool vt::is_pretrained(std::string_view model) { return !detail::shipped_weights(model).empty(); }

std::string_view vt::detail::shipped_weights(std::string_view model) {
  if (model == "cascade-flow") return {vistape_cascade_flow, vistape_cascade_flow_end};
  if (model == "cascade-stereo") return {vistape_cascade_stereo, vistape_cascade_stereo_end};
  if (model == "flownet-toy") return {vistape_flownet_toy, vistape_flownet_toy_end};
  if (model == "ganet-toy") return {vistape_ganet_toy, vistape_ganet_toy_end};
  return {};
}
