// Weights as other projects name them.
#include <regex>
#include <utility>

#include "shell.h"

TEST_SUITE_BEGIN("foreign_weights");

namespace {

using Rules = std::vector<std::pair<std::string, std::string>>;

TensorFile renamed(const TensorFile& ours, const Rules& rules) {
  TensorFile file = ours;
  for (const auto& [pattern, by] : rules) {
    const std::regex rule(pattern);
    for (const auto& [name, tensor] : std::exchange(file.tensors, {}))
      file.tensors[std::regex_replace(name, rule, by)] = tensor;
  }
  return file;
}

void check_loads(const Model& source, const TensorFile& file) {
  const auto copy = make_model(source.info().name, Device::cpu(), source.info().options);
  load_weights(*copy, file);
  const TensorFile loaded = weights_of(*copy);
  for (const auto& entry : weights_of(source).tensors)
    CHECK_MESSAGE(all(equal(entry.second, loaded.tensors.at(entry.first))), entry.first);
}

const Rules kMergingLate = {{"layers.1.down", "layers.0.down"},
                            {"layers.2.down", "layers.1.down"},
                            {"layers.3.down", "layers.2.down"}};

TensorFile as_hugging_face(const TensorFile& ours) {
  TensorFile file;
  for (const auto& [name, tensor] : renamed(ours, kMergingLate).tensors) {
    const size_t at = name.find("qkv");
    if (at == std::string::npos) file.tensors[name] = tensor;
    for (int i = 0; i < 3 && at != std::string::npos; ++i)
      file.tensors[std::string(name).replace(at, 3,
                                             i == 0   ? "query"
                                             : i == 1 ? "key"
                                                      : "value")] = split(tensor, 3, 0)[i];
  }
  return renamed(file, {{"^patch_embed.proj", "swin.embeddings.patch_embeddings.projection"},
                        {"^patch_embed", "swin.embeddings"},
                        {"^layers", "swin.encoder.layers"},
                        {"^norm", "swin.layernorm"},
                        {"head.fc", "classifier"},
                        {"norm1", "layernorm_before"},
                        {"norm2", "layernorm_after"},
                        {"attn.proj", "attention.output.dense"},
                        {"attn", "attention.self"},
                        {"mlp.fc1", "intermediate.dense"},
                        {"mlp.fc2", "output.dense"}});
}

}  // namespace

TEST_CASE("the public Swins") {
  const SwinT swin(Device::cpu(), {.classes = 2});
  const TensorFile ours = weights_of(swin);
  check_loads(swin, renamed(renamed(ours, kMergingLate), {{"head.fc", "head"}, {"^", "model."}}));
  check_loads(swin, renamed(ours, {{"patch_embed.proj", "features.0.0"},
                                   {"patch_embed.norm", "features.0.2"},
                                   {"layers.0.blocks", "features.1"},
                                   {"layers.1.downsample", "features.2"},
                                   {"layers.1.blocks", "features.3"},
                                   {"layers.2.downsample", "features.4"},
                                   {"layers.2.blocks", "features.5"},
                                   {"layers.3.downsample", "features.6"},
                                   {"layers.3.blocks", "features.7"},
                                   {"fc1", "0"},
                                   {"fc2", "3"},
                                   {"head.fc", "head"}}));
  check_loads(swin, as_hugging_face(ours));

  const Shell user;
  save_safetensors(user.folder / "hub/model.safetensors", as_hugging_face(ours));
  user.folder.file("hub/config.json", R"({"id2label": {"1": "dog", "0": "cat, small"}})");
  CHECK(load_model(user.folder / "hub", {}, {.model = "swin-t"}).labels ==
        std::vector<std::string>{"cat, small", "dog"});
  user.folder.file("hub/config.json", "{");
  const Outcome run = user.run("predict hub/model.safetensors a.png --model swin-t");
  CHECK((has(run.out, "class 1") && has(run.err, "id2label")));
  user.fails("predict swin-t a.png", "huggingface.co/microsoft/swin-tiny-patch4-window7-224");
}

TEST_CASE("the small RAFT under its authors' names") {
  const auto raft = make_model("raft-small", Device::cpu());
  const TensorFile theirs = renamed(
      weights_of(*raft), {{"_encoder.conv.(weight|bias)", "_encoder.conv2.$1"},
                          {"convnormrelu.0", "conv1"},
                          {"convnormrelu(\\d).0", "conv$1"},
                          {"feature_encoder", "fnet"},
                          {"context_encoder", "cnet"},
                          {"motion_encoder.conv(?:(c)orr|(f)low|)(\\d?).0", "encoder.conv$1$2$3"},
                          {"recurrent_block.convgru1", "gru"}});
  for (const char* name : {"fnet.conv1.bias", "cnet.conv2.weight", "fnet.layer2.0.conv3.weight",
                           "cnet.layer3.0.downsample.0.bias", "update_block.encoder.convc1.weight",
                           "update_block.encoder.convf2.bias", "update_block.encoder.conv.bias",
                           "update_block.gru.convq.weight", "update_block.flow_head.conv2.bias"})
    CHECK_MESSAGE(theirs.tensors.contains(name), name);
  for (const char* prefix : {"", "module.", "model.", "flownet."})
    check_loads(*raft, renamed(theirs, {{"^", prefix}}));
}

TEST_CASE("flow and stereo name a model wherever one is asked for") {
  const Shell user;
  const std::string small = " --crop 32 --batch 1 --iterations 1 --steps 1 --data list.txt";
  write_disparity(user.folder / "d.pfm", ones({21, 30}));
  user.folder.file("list.txt", "a.png b.png d.pfm");
  CHECK(has(user.succeeds("train stereo --init stereo" + small), "training cascade-stereo"));
  CHECK(has(user.succeeds("train stereo --resume"), "already finished"));
  user.fails("train flow --init stereo" + small, "not of cascade-flow");
  CHECK(
      load_model(user.folder / "runs/cascade-stereo", {}, {.model = "stereo"}).model->info().name ==
      "cascade-stereo");
  CHECK(make_model("flow", Device::cpu())->info().name == "cascade-flow");
}

TEST_CASE("any prefix that all names share is passed over") {
  const auto model = make_model("flownet-toy", Device::cpu(), {{"width", 8}});
  for (const char* prefix : {"_orig_mod.", "module._orig_mod.", "state_dict.net.", "ema_"})
    check_loads(*model, renamed(weights_of(*model), {{"^", prefix}}));
  check_loads(*model, renamed(weights_of(*model), {{"^(\\w+\\.)", "$1_orig_mod."}}));

  TensorFile two = renamed(weights_of(*model), {{"^", "module."}});
  two.tensors.merge(weights_of(*model).tensors);
  CHECK_ERROR(load_weights(*model, two), "extra");
}

TEST_CASE("an error says what is missing and extra, and whose names are expected") {
  TensorFile file = weights_of(FlowNetC(Device::cpu()));
  file.tensors["deconv5.0.bias"] = zeros({512});
  file.tensors.erase("conv1.0.bias");
  CHECK_ERROR(model_from_file("theirs", file, {}, {.model = "flownet-c"}), "1 missing",
              "conv1.0.bias", "1 extra", "deconv5.0.bias", "ClementPinard");
}

TEST_CASE("weights without metadata open with the model's options, and shipped ones by name") {
  const Shell user;
  const LoadedModel shipped = load_model("ganet-toy", {});
  CHECK(
      values_of(shipped.model->parameters()[0]) ==
      values_of(load_model("models/pretrained/ganet-toy.safetensors", {}).model->parameters()[0]));
  CHECK(load_model("flow", {}).model->info().task == Task::flow);
  CHECK(load_model("stereo", {}).model->info().task == Task::stereo);
  save_safetensors(user.folder / "bare", weights_of(*shipped.model));
  user.fails("predict bare a.png b.png --model ganet-toy", "--width");
  user.succeeds("predict bare a.png b.png --model ganet-toy --width 32");
  user.folder.file("flownet-toy", "only weights win over a name");
  user.succeeds("predict flownet-toy a.png b.png");
  write_file(user.folder / "flownet-toy", read_file(user.folder / "bare"));
  user.fails("predict flownet-toy a.png b.png", "does not name its model");
}
