#include "rows.h"

#include <vistape/ops/ops.h>
#include <vistape/tensor/random.h>

namespace vt::bench {
namespace {

using cli::OpCase;

Tensor maps(const Shape& shape, Device device) {
  return randn(shape, {device, DType::f32, Layout::channels_last});
}

// Odd multiples of 1/64 add exactly, so that rounding cannot flip a floor in the check.
Tensor off_the_kinks(const Tensor& offsets) { return (2 * floor(offsets * 32) + 1) / 64; }

Tensor smooth_flow(const Shape& image, Device device) {
  return off_the_kinks(
      resize(8 * maps({image[0], 2, image[2] / 32 + 1, image[3] / 32 + 1}, device), image.sub(2)));
}

auto correlation_with(int displacement, int stride2, int kernel = 1, int stride1 = 1,
                      bool multiply = true) {
  return [=](const Shape& shape, Device device) {
    return OpCase{
        "correlation",
        text(R"({"kernel_size": )", kernel, R"(, "stride1": )", stride1, R"(, "corr_multiply": )",
             multiply ? "true" : "false", R"(, "pad_size": )", displacement + kernel / 2,
             R"(, "max_displacement": )", displacement, R"(, "stride2": )", stride2, "}"),
        {{"a", maps(shape, device)}, {"b", maps(shape, device)}}};
  };
}

OpCase sga_case(const Shape& shape, Device device) {
  OpCase made{"sga", "{}", {{"x", maps(shape, device)}}};
  for (const char* guide : {"down", "up", "right", "left"})
    made.inputs[guide] = l1_normalize(maps(shape.with(2, 5), device), 2);
  return made;
}

int64_t lga_taps(int64_t radius) { return 3 * (2 * radius + 1) * (2 * radius + 1); }

auto lga_with(int radius) {
  return [=](const Shape& shape, Device device) {
    return OpCase{"lga",
                  text(R"({"repeats": 1, "radius": )", radius, "}"),
                  {{"x", randn(shape, {device})},
                   {"filters", l1_normalize(maps(shape.with(1, lga_taps(radius)), device), 1)}}};
  };
}

OpCase depthwise_case(const Shape& shape, Device device) {
  return {"conv",
          "{}",
          {{"x", maps(shape, device)},
           {"weight", maps({shape[1], 1, 7, 7}, device) / 7},
           {"bias", randn({shape[1]}, {device})}},
          [=](const cli::Tensors& in) {
            return conv(in.at("x"), in.at("weight"), in.at("bias"),
                        {.padding = 3, .groups = shape[1]});
          }};
}

OpCase instance_norm_case(const Shape& shape, Device device) {
  return {"instance_norm", "{}", {{"x", maps(shape, device)}}, [](const cli::Tensors& in) {
            return instance_norm(in.at("x"));
          }};
}

OpCase deform_in(int64_t groups, const Shape& shape, Device device) {
  const Shape kernel = Shape{3, 3, 3}.sub(0, shape.rank() - 2);
  const int64_t samples = groups * kernel.numel();
  return {
      "deform_conv",
      text(R"({"stride": [1], "padding": [1], "dilation": [1], "groups": 1, "deformable_groups": )",
           groups, "}"),
      {{"x", maps(shape, device)},
       {"offset", off_the_kinks(2 * maps(shape.with(1, samples * kernel.rank()), device))},
       {"mask", sigmoid(maps(shape.with(1, samples), device))},
       {"weight", maps(Shape{shape[1], shape[1]}.followed_by(kernel), device) / 48},
       {"bias", randn({shape[1]}, {device})}}};
}

OpCase deform_case(const Shape& shape, Device device) { return deform_in(1, shape, device); }

OpCase resample_case(const Shape& shape, Device device) {
  const Tensor flow = concat({smooth_flow(shape, device), full(shape.with(1, 1), 2, {device})}, 1);
  return {"resample2d",
          R"({"kernel_size": 4, "dilation": 1})",
          {{"x", maps(shape, device)}, {"flow", flow}}};
}

OpCase warp_case(const Shape& shape, Device device) {
  return {"warp",
          R"({"padding": "border"})",
          {{"x", maps(shape, device)}, {"flow", smooth_flow(shape, device)}}};
}

// Deformable DETR's encoder on [N, heads * 32, H, W] and three halvings: each cell is a query, and
// looks about two cells around its own place in each level.
OpCase deformable_attention_case(const Shape& shape, Device device) {
  constexpr int64_t kPoints = 4;
  std::vector<Ints> levels;
  std::vector<Tensor> centres, cells;
  for (int64_t h = shape[2], w = shape[3]; levels.size() < 4; h = (h + 1) / 2, w = (w + 1) / 2) {
    levels.push_back({h, w});
    cells.push_back(1 / from_values<int64_t>({w, h}, {1, 2}, {device}));
    const Tensor pixels = reshape(permute(pixel_grid(h, w, {device}), {0, 2, 3, 1}), {-1, 2});
    centres.push_back((pixels + 0.5) * cells.back());
  }
  const Tensor cell = stack(cells), centre = reshape(concat(centres, 0), {-1, 1, 1, 1, 2});
  const Shape heads = {shape[0], centre.size(0), shape[1] / 32};
  const Tensor spread = 2 * randn(heads.followed_by({4, kPoints, 2}), {device});
  return {
      "",
      "",
      {{"x", randn(heads.followed_by(shape[1] / heads[2]), {device})},
       {"offset", off_the_kinks(centre / cell + spread) * cell},
       {"mask", randn(heads.followed_by(4 * kPoints), {device})}},
      [=](const cli::Tensors& in) {
        const Tensor weights = reshape(softmax(in.at("mask"), -1), heads.followed_by({4, kPoints}));
        return deformable_attention(in.at("x"), levels, in.at("offset"), weights);
      }};
}

OpCase aggregate_case(const Shape& shape, Device device) {
  const int64_t groups = shape[3] / 32;
  return {"",
          "",
          {{"x", randn(shape, {device})},
           {"offset", off_the_kinks(randn(shape.with(3, 18 * groups), {device}))},
           {"mask", randn(shape.with(3, 9 * groups), {device})}},
          [=](const cli::Tensors& in) {
            return deform_aggregate(in.at("x"), in.at("offset"), in.at("mask"), {.groups = groups});
          }};
}

OpCase splat_case(const Shape& shape, Device device) {
  return {"",
          "",
          {{"x", maps(shape, device)},
           {"flow", smooth_flow(shape, device)},
           {"mask", maps(shape.with(1, 1), device)}},
          [](const cli::Tensors& in) {
            return softmax_splat(in.at("x"), in.at("flow"), in.at("mask"));
          }};
}

OpCase neighbourhood_case(const Shape& shape, Device device) {
  OpCase made{
      "", "", {{"bias_table", randn({shape[3], 13, 13}, {device})}}, [](const cli::Tensors& in) {
        return neighbourhood_attention(in.at("q"), in.at("k"), in.at("v"),
                                       {.bias_table = in.at("bias_table")});
      }};
  for (const char* name : {"q", "k", "v"}) made.inputs[name] = randn(shape, {device});
  return made;
}

OpCase depthwise_deform_case(const Shape& shape, Device device) {
  OpCase made = deform_in(4, shape, device);
  made.inputs["weight"] = maps({shape[1], 1, 3, 3}, device) / 3;
  made.own = [=](const cli::Tensors& in) {
    return deform_conv(in.at("x"), in.at("offset"), in.at("weight"), in.at("bias"), in.at("mask"),
                       {.padding = 1, .groups = shape[1], .deformable_groups = 4});
  };
  return made;
}

int64_t window_for(const Shape& map) { return map[1] % 7 == 0 ? 7 : 4; }

std::string window_params(const Shape& map, int64_t window) {
  return text(R"({"window": )", window, R"(, "shift": )", window / 2, R"(, "height": )", map[1],
              R"(, "width": )", map[2], R"(, "heads": )", std::max<int64_t>(1, map[3] / 32), "}");
}

OpCase partition_case(const Shape& shape, Device device) {
  return {
      "window_partition", window_params(shape, window_for(shape)), {{"x", randn(shape, {device})}}};
}

OpCase merge_case(const Shape& shape, Device device) {
  return {"window_merge",
          window_params(shape, window_for(shape)),
          {{"x", reshape(randn(shape, {device}),
                         {-1, window_for(shape), window_for(shape), shape[3]})}}};
}

OpCase attention_in(int64_t window, const Shape& shape, Device device) {
  const int64_t span = 2 * window - 1;
  return {"window_attention",
          window_params(shape, window),
          {{"qkv", randn(shape.with(3, 3 * shape[3]), {device, DType::bf16})},
           {"bias_table", randn({span * span, std::max<int64_t>(1, shape[3] / 32)}, {device})}}};
}

OpCase attention_case(const Shape& shape, Device device) {
  return attention_in(window_for(shape), shape, device);
}

OpCase sequence_case(const Shape& shape, Device device) {
  const auto tokens = [&] { return randn(shape, {device}); };
  return {"attention", "{}", {{"query", tokens()}, {"key", tokens()}, {"value", tokens()}}};
}

// Each op's usual options, then others that the published extensions offer.
void add_cliffs(std::vector<Row>& rows) {
  const auto add = [&](const std::string& name, const Shape& shape, const auto& make,
                       int64_t products, bool is_matrix_work = false) {
    rows.push_back(
        {name, "cliff", shape, make, 6.0 * static_cast<double>(products), is_matrix_work});
  };
  const Shape features = {8, 64, 96, 128};
  add("correlation", features, correlation_with(4, 1), 81, true);
  add("correlation_kernel_3", features, correlation_with(4, 1, 3), 81, true);
  add("correlation_stride1_2", features, correlation_with(4, 1, 1, 2), 81 / 4, true);
  add("correlation_subtract", features, correlation_with(4, 1, 1, 1, false), 81);
  for (const int radius : {2, 3})
    add(text("lga_radius_", radius), {1, 96, 120, 312}, lga_with(radius), lga_taps(radius));
  for (const int64_t groups : {1, 128}) {
    add(text("deform_conv_groups_", groups), {8, 256, 64, 64}, std::bind_front(deform_in, groups),
        9 * 256, true);
  }
  add("deform_conv_depthwise", {16, 128, 56, 56}, depthwise_deform_case, 45);
  for (const int64_t window : {8, 12, 16}) {
    add(text("window_attention_", window), {16, 96, 96, 128}, std::bind_front(attention_in, window),
        2 * window * window, true);
  }
  add("roi_align", {2, 256, 200, 336}, roi_align_case, 6);
  add("conv_depthwise_7", {32, 96, 56, 56}, depthwise_case, 49);
  add("instance_norm", {16, 64, 184, 248}, instance_norm_case, 1);
}

}  // namespace

std::vector<Row> all_rows() {
  std::vector<Row> rows;
  // A multiply-add is two operations, and backward does twice the forward's.
  const auto add = [&](const std::string& name, const auto& make, const auto& products,
                       bool is_matrix_work, const Shape& headline, const Shape& toy,
                       const Shape& awkward) {
    for (const auto& [variant, shape] : {std::pair("headline", headline),
                                         {"toy", toy},
                                         {"awkward", awkward},
                                         {"large", headline.with(0, 10 * headline[0])}}) {
      rows.push_back({name, variant, shape, make, 6.0 * static_cast<double>(products(shape)),
                      is_matrix_work,
                      name == "window_attention" ? Precision::bf16 : Precision::tf32});
    }
  };
  const auto always = [](int products) { return [=](const Shape&) { return products; }; };
  const auto per_tap = [](const Shape& shape) { return (shape.rank() == 4 ? 9 : 27) * shape[1]; };
  const auto per_token = [](const Shape& shape) {
    return 2 * window_for(shape) * window_for(shape);
  };
  add("correlation_flownetc", correlation_with(20, 2), always(441), true, {8, 256, 48, 64},
      {16, 32, 48, 64}, {7, 35, 75, 101});
  add("correlation_pwc", correlation_with(4, 1), always(81), true, {8, 32, 96, 128},
      {16, 32, 48, 64}, {7, 35, 97, 131});
  add("sga", sga_case, always(20), false, {1, 32, 65, 80, 208}, {8, 8, 17, 48, 80},
      {1, 35, 61, 79, 203});
  add("lga", lga_with(2), always(75), false, {1, 193, 240, 624}, {8, 17, 96, 160},
      {1, 187, 237, 619});
  add("deform_conv_2d", deform_case, per_tap, true, {8, 256, 64, 64}, {16, 64, 48, 64},
      {7, 35, 131, 173});
  add("deform_conv_3d", deform_case, per_tap, true, {2, 32, 16, 48, 48}, {2, 8, 9, 24, 32},
      {2, 35, 15, 47, 49});
  add("resample2d", resample_case, always(16), false, {8, 64, 192, 256}, {16, 32, 48, 64},
      {7, 35, 251, 333});
  add("warp", warp_case, always(4), false, {8, 64, 192, 256}, {16, 32, 48, 64}, {7, 35, 251, 333});
  add("deformable_attention", deformable_attention_case, always(85), false, {4, 256, 100, 134},
      {2, 64, 24, 32}, {3, 105, 97, 131});
  add("deform_aggregate", aggregate_case, always(36), false, {64, 56, 56, 128}, {16, 14, 14, 64},
      {31, 57, 63, 105});
  add("softmax_splat", splat_case, always(4), false, {8, 64, 192, 256}, {16, 32, 48, 64},
      {7, 35, 251, 333});
  add("neighbourhood_attention", neighbourhood_case, always(98), false, {16, 56, 56, 4, 32},
      {16, 14, 14, 2, 32}, {7, 57, 63, 3, 35});
  add("window_partition", partition_case, always(0), false, {192, 56, 56, 96}, {256, 8, 8, 32},
      {301, 63, 77, 35});
  add("window_merge", merge_case, always(0), false, {192, 56, 56, 96}, {256, 8, 8, 32},
      {301, 63, 77, 35});
  add("window_attention", attention_case, per_token, true, {128, 56, 56, 96}, {256, 8, 8, 32},
      {131, 63, 77, 35});
  for (const Shape& shape : {Shape{128, 12, 196, 64}, Shape{32, 12, 576, 64},
                             Shape{4, 12, 3072, 64}, Shape{1, 12, 16384, 64}}) {
    rows.push_back({text("attention_", shape[2]), "headline", shape, sequence_case,
                    12.0 * static_cast<double>(shape[2]), true, Precision::bf16});
  }
  add_cliffs(rows);
  return rows;
}

}  // namespace vt::bench
