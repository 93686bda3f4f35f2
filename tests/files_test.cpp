#include <sys/resource.h>

#include <csignal>

#include "raw_files.h"
#include "trial.h"

TEST_SUITE_BEGIN("files");

namespace {

using namespace std::string_literals;

// One 16-bit row.
std::string deep_png(char colour_type, char width, const std::vector<int>& samples) {
  std::string row(1, '\0');
  for (const int sample : samples)
    row += {static_cast<char>(sample >> 8), static_cast<char>(sample)};
  return "\x89PNG\r\n\x1A\n" +
         png_chunk("IHDR\0\0\0"s + width + "\0\0\0\1\x10"s + colour_type + "\0\0\0"s) +
         png_chunk("IDAT" + detail::deflated(row, false)) + png_chunk("IEND");
}

}  // namespace

TEST_CASE("safetensors round-trips every dtype and layout, with a padded header") {
  const Scratch scratch;
  TensorFile file{{{"odd \"name\"", ones({}, {.dtype = DType::u8})}, {"none", zeros({0, 2})}},
                  {{"note", "caf\xC3\xA9\n"}}};
  for (const DType dtype : {DType::i32, DType::i64, DType::bf16, DType::f32, DType::f64}) {
    file.tensors[text(dtype)] =
        to(reshape(arange(6), {1, 2, 3}), {devices().back(), dtype, Layout::channels_last});
  }
  save_safetensors(scratch / "a", file);
  CHECK(read_file(scratch / "a")[0] % 8 == 0);
  const TensorFile loaded = load_safetensors(scratch / "a");
  CHECK(loaded.metadata == file.metadata);
  for (const auto& entry : file.tensors) {
    const Tensor& back = loaded.tensors.at(entry.first);
    CHECK((back.shape() == entry.second.shape() && back.dtype() == entry.second.dtype()));
    CHECK(values_of(back) == values_of(entry.second));
  }
}

TEST_CASE("safetensors with an unaligned header and F16 loads exactly") {
  const Scratch scratch;
  std::string header = R"({"x":{"dtype":"F16","shape":[4],"data_offsets":[0,8]}})";
  header.resize(61, ' ');
  const Path path =
      scratch.file("a", safetensors_of(header, packed<uint16_t>({0x3C00, 0xC100, 0x0001, 0x7C00})));
  CHECK(values_of(load_safetensors(path).tensors.at("x")) == Values{1, -2.5, 0x1p-24, INFINITY});
}

TEST_CASE("damaged safetensors are refused by name") {
  const Scratch scratch;
  const auto load = [&](const std::string& bytes) {
    return load_safetensors(scratch.file("w.st", bytes));
  };
  CHECK_ERROR(
      load(safetensors_of(
          R"({"x":{"dtype":"F32","shape":[1000000000],"data_offsets":[0,4000000000]}})", "1234")),
      "w.st", "tensor x", "cut short");
  CHECK_ERROR(
      load(safetensors_of(R"({"x":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "1234")),
      "tensor x", "8 bytes");
  CHECK_ERROR(load(safetensors_of(R"({"x":{"dtype":"C64","shape":[],"data_offsets":[0,0]}})", "")),
              "C64");
  CHECK_ERROR(load(safetensors_of(R"({"x":{"dtype":"F32","shape":[-1]}})", "")), "tensor x",
              "shape");
  CHECK_ERROR(load(safetensors_of("{\"x\":" + std::string(100'000, '['), "")), "limit of 16");
  CHECK_ERROR(load(packed<uint64_t>({200'000'000}) + "{}"), "100 MB");
  CHECK_ERROR(load("PK\3\4 and the rest"), ".pth");
  CHECK_ERROR(load_safetensors(scratch / "missing"), "missing", "No such file");
}

TEST_CASE("a failed save is reported and leaves the old file whole") {
  const Scratch scratch;
  const Path path = scratch.file("weights", "old");
  rlimit before = {};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tiny = {1000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  std::string message;
  try {
    save_safetensors(path, {{{"x", zeros({1000})}}});
  } catch (const Error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  CHECK(message.ends_with("weights: cannot be written: File too large"));
  CHECK(read_file(path) == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(path.parent_path()), {}) == 1);
}

TEST_CASE("writing to a link writes the file that it names") {
  const Scratch scratch;
  std::filesystem::create_symlink(scratch.file("real", "old"), scratch / "link");
  write_file(scratch / "link", "new");
  CHECK(read_file(scratch / "real") == "new");
}

TEST_CASE("flow, disparity and pictures round-trip") {
  const Scratch scratch;
  const Tensor flow = from_values({1.5, NAN, -3, 4, NAN, 6}, {2, 1, 3});
  write_flow(scratch / "a.FLO", flow);
  CHECK(read_file(scratch / "a.FLO").substr(0, 20) ==
        "PIEH" + packed<int32_t>({3, 1}) + packed<float>({1.5, 4}));
  CHECK(known(read_flow(scratch / "a.FLO")) == known(flow));
  const Tensor disparity = from_values({1, 0, NAN, 4}, {2, 2});
  write_disparity(scratch / "a.pfm", disparity);
  CHECK(known(read_disparity(scratch / "a.pfm")) == known(disparity));
  const Tensor image = round(rand({3, 5, 7}) * 255) / 255;
  write_image(scratch / "sub/a.png", image);
  CHECK(relative_error(read_image(scratch / "sub/a.png"), image) < 1e-6);
  CHECK_ERROR(write_flow(scratch / "a.txt", flow), ".flo");
}

TEST_CASE("each format's conventions") {
  const Scratch scratch;
  const auto file = [&](const std::string& bytes) { return scratch.file("f", bytes); };
  CHECK(known(read_flow(file("PIEH" + packed<int32_t>({2, 1}) + packed<float>({2e9, 0, 1, 2})))) ==
        Values{-1, 1, -1, 2});
  CHECK(known(read_disparity(file("Pf\n2 2\n-1\n" + packed<float>({1, 2, 3, 4})))) ==
        Values{3, 4, 1, 2});
  CHECK(known(read_disparity(file("Pf\n2 1\n2.5\n\x40\0\0\0\x7F\x80\0\0"s))) == Values{2, -1});
  CHECK(known(read_disparity(file(deep_png(0, 2, {17873, 0})))) == Values{69.81640625, -1});
  CHECK(known(read_flow(file(deep_png(2, 2, {32864, 32624, 1, 5, 5, 0})))) ==
        Values{1.5, -1, -2.25, -1});
  CHECK(known(read_disparity(file("P2 2 1 255 0 6"), 4)) == Values{-1, 1.5});
  CHECK_ERROR(read_disparity(file("P2 2 1 255 0 6")), "needs a scale");
  CHECK(values_of(read_image(file("P5 1 1 1024\n\1\0"s))) == Values(3, 0.25));
}

TEST_CASE("untidy Netpbm headers never shift the data") {
  const Scratch scratch;
  for (const std::string header : {"P5\n2 1\n255\n", "P5 \n2 1 \n255 \n", "P5\r\n2 1\r\n255\r\n",
                                   "P5\n# a\n2 #b\r\n1\n255 "}) {
    CHECK(known(read_disparity(scratch.file("a.pgm", header + "\n "), 1)) == Values{10, 32});
  }
  CHECK_ERROR(read_image(scratch.file("a.pgm", "P5\r\n2 1\r\n255\r\nx")), "a.pgm",
              "where the data starts");
}

TEST_CASE("files that are cut short, huge or of another kind are refused") {
  const Scratch scratch;
  write_image(scratch / "whole.png", rand({3, 9, 9}));
  for (const std::string& whole : {read_file(scratch / "whole.png").substr(0, 200),
                                   "P6 2 1 255\nabcdef"s, "Pf 1 1 -1\nabcd"s}) {
    for (size_t length = 0; length < whole.size(); ++length)
      CHECK_ERROR(read_image(scratch.file("cut", whole.substr(0, length))), "cut: ");
  }
  CHECK_ERROR(read_flow(scratch.file("a.flo", "PIEH" + packed<int32_t>({10'000, 10'000}))), "a.flo",
              "cut short");
  CHECK_ERROR(read_flow(scratch.file("a.flo", "PIEH" + packed<int32_t>({-1, 1}))), "not positive");
  CHECK_ERROR(read_image(scratch.file("a.pgm", "P5 20000 20000 255\n")), "2^28");
  CHECK_ERROR(read_flow(scratch / "whole.png"), "picture, not a flow file");
  CHECK_ERROR(read_disparity(scratch / "whole.png", 1), "in colour");
}

TEST_CASE("list files are read as people save them") {
  const Scratch scratch;
  const std::string second = "b \xC3\xA9.png";
  for (const std::string& name : {"a.png"s, second, "sub/c.flo"s}) scratch.file(name, "");
  for (const std::string& text :
       {"a.png \"" + second + "\" sub/c.flo 4"s,
        "\xEF\xBB\xBF# it's a list\r\n\r\na.png\t" + second + "\tsub\\c.flo\t4\r\n",
        "a.png, " + second + " ,sub/c.flo,4.0,,\n,,,\n",
        "\"a.png\";\"" + second + "\";\"sub/c.flo\";\"4\"\r",
        "  a.png  '" + second + "'\tsub/c.flo 4 # one, two, three\n"}) {
    INFO(text);
    const std::vector<Sample> samples = read_sample_list(scratch.file("list.txt", text));
    REQUIRE(samples.size() == 1);
    CHECK(samples[0].second == scratch / second);
    CHECK(samples[0].truth == scratch / "sub/c.flo");
    CHECK(samples[0].scale == 4);
  }
  CHECK(read_lines(scratch.file("wide.txt", "\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\0\xDE"s)) ==
        std::vector<std::string>{"\xC3\xA9", "\xF0\x9F\x98\x80"});
  CHECK_ERROR(read_sample_list(scratch.file("list.txt", "a.png a.png a.png\n\na.png a.png")),
              "line 3", "2 field");
  CHECK_ERROR(read_sample_list(scratch.file("list.txt", "a.png a.png d.flo")), "line 1", "d.flo");
  CHECK_ERROR(read_sample_list(scratch.file("list.txt", "a.png a.png a.png 1,000")), "line 1",
              "1,000");
  CHECK_ERROR(read_sample_list(scratch.file("list.txt", "# nothing")), "no samples");
}

TEST_CASE("the flow wheel has the standard colours") {
  // Right, down, left, up, still and unknown.
  const Tensor picture =
      flow_picture(from_values({1, 0, -1, 0, 0, NAN, 0, 1, 0, -1, 0, 0}, {2, 1, 6}));
  const Tensor expected = from_values(
      {255, 0, 0, 255, 229, 0, 0, 209, 255, 88, 0, 255, 255, 255, 255, 0, 0, 0}, {1, 6, 3});
  CHECK(max(abs(permute(picture, {1, 2, 0}) * 255 - expected)).item() <= 1);
}

TEST_CASE("flow and disparity round-trip through every format") {
  const Scratch scratch;
  const Tensor flow = from_values({1.5, NAN, -3, -2.25, NAN, 6}, {2, 1, 3});
  const Tensor disparity = from_values({69.81640625, NAN, 1, 4}, {2, 2});
  for (const std::string name : {"a.png", "a.pfm", "a.npy"}) {
    write_flow(scratch / name, flow);
    CHECK(known(read_flow(scratch / name)) == known(flow));
    write_disparity(scratch / name, disparity);
    CHECK(known(read_disparity(scratch / name)) == known(disparity));
  }
  write_disparity(scratch / "a.png", from_values({0, 300}, {1, 2}));
  CHECK(known(read_disparity(scratch / "a.png", 1)) == Values{1, -1});
  const Tensor image = resize(rand({1, 3, 2, 2}), {24, 32});
  for (const std::string name : {"b.png", "b.ppm", "b.pfm", "b.npy", "b.jpg"}) {
    write_image(scratch / name, squeeze(image, 0), {16});
    CHECK(relative_error(unsqueeze(read_image(scratch / name), 0), image) <
          (name == "b.jpg" ? 2e-2 : 2e-5));
  }
}

TEST_CASE("what a format cannot hold is unknown there, or refused") {
  const Scratch scratch;
  const Tensor disparity = from_values({300, -2, 255.5, 256, 1e38, 7}, {1, 6});
  for (const std::string name : {"a.png", "a.pgm"}) {
    write_disparity(scratch / name, disparity);
    CHECK(known(read_disparity(scratch / name, 256)) == Values{-1, -1, 255.5, -1, -1, 7});
    write_disparity(scratch / name, disparity, 100);
    CHECK(known(read_disparity(scratch / name, 100)) == Values{300, -1, 255.5, 256, -1, 7});
  }
  write_flow(scratch / "a.png", from_values({512, 1, -512, 511.5, 1, -513, 2, 3}, {2, 1, 4}));
  CHECK(known(read_flow(scratch / "a.png")) == Values{-1, -1, -512, 511.5, -1, -1, 2, 3});
  for (const std::string name : {"b.png", "b.jpg", "b.ppm"})
    CHECK_ERROR(write_image(scratch / name, from_values({0.5, NAN}, {1, 1, 2})), "not finite");
}

TEST_CASE(".npy in each order, and its refusals") {
  const Scratch scratch;
  const auto file = [&](const std::string& header, const std::string& data) {
    return scratch.file("a.npy", "\x93NUMPY\1\0"s +
                                     packed<uint16_t>({static_cast<uint16_t>(header.size())}) +
                                     header + data);
  };
  CHECK(values_of(read_npy(file("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }",
                                "\1\4\2\5\3\6"))) == Values{1, 2, 3, 4, 5, 6});
  CHECK(read_npy(file("{'shape': (), 'descr': '>f4', 'fortran_order': False}", "\x40\0\0\0"s))
            .item() == 2);
  CHECK_ERROR(read_npy(file("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "")), "a.npy",
              "dtype O");
  CHECK_ERROR(
      read_npy(file("{'descr': '<f4', 'fortran_order': False, 'shape': (99999, 99999)}", "")),
      "a.npy", "cut short");
  write_npy(scratch / "b.npy", arange(3, {.dtype = DType::i64}));
  CHECK(read_file(scratch / "b.npy").substr(128) == packed<int64_t>({0, 1, 2}));
}

TEST_CASE("IDX, gzipped or not") {
  const Scratch scratch;
  const Tensor x = reshape(arange(600, {.dtype = DType::i32}), {2, 300});
  for (const std::string name : {"a", "a.gz"}) {
    write_idx(scratch / name, x);
    CHECK(values_of(read_idx(scratch / name)) == values_of(x));
    CHECK_ERROR(read_idx(scratch.file("cut", read_file(scratch / name).substr(0, 100))),
                "cut: ", "cut short");
  }
  CHECK(read_file(scratch / "a").substr(0, 20) == "\0\0\x0C\2\0\0\0\2\0\0\1\x2C\0\0\0\0\0\0\0\1"s);
}

TEST_CASE("framing keeps the centre and averages what it shrinks") {
  const Tensor image = rand({3, 8, 12});
  CHECK(relative_error(framed_image(image, 8, 8), slice(image, 2, 2, 10)) < 1e-6);
  const Tensor stripes = expand(arange(64) - 2 * floor(arange(64) / 2), {3, 64, 64});
  CHECK(max(abs(framed_image(stripes, 4, 4, 0.5) - 0.5)).item() < 0.01);
}

TEST_CASE("the error map is blue where right, red where wrong and black where unknown") {
  const Values picture = values_of(error_picture(zeros({1, 3}), from_values({0, 20, NAN}, {1, 3})));
  CHECK(picture[6] > picture[0]);
  CHECK(picture[1] > picture[7]);
  CHECK(picture[2] + picture[5] + picture[8] == 0);
}
