// Files as other programs save them are read right, or get a message that says why not.
#include <vistape/data/formats/raster.h>

#include "raw_files.h"
#include "shell.h"

TEST_SUITE_BEGIN("foreign_files");

using namespace std::string_literals;

TEST_CASE("arrays with channels first, or in a batch of one") {
  const Scratch scratch;
  const Path file = scratch / "a.npy";
  const Tensor flow = randn({2, 5, 7}), image = rand({3, 5, 7}), disparity = rand({5, 7});
  const auto layouts = [](const Tensor& x) {
    const Tensor last = permute(x, {1, 2, 0});
    return Inputs{x, last, unsqueeze(x, 0), unsqueeze(last, 0)};
  };
  for (const Tensor& saved : layouts(flow)) {
    write_npy(file, saved);
    CHECK(values_of(read_flow(file)) == values_of(flow));
  }
  for (const Tensor& saved : layouts(image)) {
    write_npy(file, saved);
    CHECK(values_of(read_image(file)) == values_of(image));
    CHECK(read_image_size(file) == Shape{5, 7});
  }
  for (const Tensor& saved : layouts(unsqueeze(disparity, 0))) {
    write_npy(file, saved);
    CHECK(values_of(read_disparity(file)) == values_of(disparity));
  }
  for (const Shape& shape : {Shape{2, 2, 5, 7}, Shape{5, 6, 7}, Shape{9}, Shape{0, 5}}) {
    write_npy(file, zeros(shape));
    CHECK_ERROR(read_flow(file), "a.npy", text(shape));
  }
  const Shell user;
  write_npy(user.folder / "a.npy", zeros({2, 9, 2}));
  CHECK(has(user.run("convert a.npy a.flo").err, "ambiguous"));
}

TEST_CASE("whole numbers are scaled by their type in an image, and are pixels in a field") {
  const Scratch scratch;
  const auto file = [&](const std::string& type, const std::string& data) {
    return scratch.file("a.npy", npy_of(type, "1, 2", data));
  };
  const Values black_and_white = {0, 1, 0, 1, 0, 1};
  CHECK(values_of(read_image(file("<u2", packed<uint16_t>({0, 65535})))) == black_and_white);
  CHECK(values_of(read_image(file("<i2", packed<int16_t>({0, 32767})))) == black_and_white);
  CHECK(values_of(read_image(file("<u4", packed<uint32_t>({0, UINT32_MAX})))) == black_and_white);
  CHECK(values_of(read_image(file("|b1", "\0\1"s))) == black_and_white);
  CHECK(values_of(read_npy(file("<u4", packed<uint32_t>({7, UINT32_MAX})))) ==
        Values{7, UINT32_MAX});
  CHECK(values_of(read_disparity(file("<u4", packed<uint32_t>({7, 90})))) == Values{7, 90});
  CHECK(values_of(read_disparity(file("<f4", packed<float>({-7, -90})), -1)) == Values{7, 90});

  for (const auto& entry : {std::pair("<f4", packed<float>({0, 255})),
                            {"<f4", packed<float>({-2, 1})},
                            {"<i8", packed<int64_t>({0, 255})}}) {
    const Path path = file(entry.first, entry.second);
    CHECK_ERROR(read_pair(path, path), "a.npy", "its values go from");
    CHECK_ERROR(read_image(path), "a.npy", "its values go from");
  }
  CHECK_ERROR(write_image(scratch / "a.png", 255 * rand({3, 4, 4})), "a.png", "divide");
  const Path unknown = file("<f4", packed<float>({0, NAN}));
  CHECK_ERROR(read_pair(unknown, unknown), "a.npy", "not finite");
}

TEST_CASE("flow with a third channel that is not zero") {
  const Scratch scratch;
  const auto flow = [&](const std::vector<float>& values) {
    return values_of(read_flow(scratch.file("a.pfm", "PF\n1 1\n-1\n" + packed(values))));
  };
  CHECK(flow({3, 4, 0}) == Values{3, 4});
  CHECK(flow({3, 4, 1}) == Values{3, 4});
  CHECK_ERROR(flow({0, 4, 3}), "a.pfm", "third channel", "OpenCV");
  CHECK_ERROR(flow({0, 4, 1}), "third channel");
  CHECK_ERROR(flow({0.2, 0.4, 0.3}), "third channel");
}

TEST_CASE("no flipped bit in a PNG gives other pixels") {
  const Scratch scratch;
  write_image(scratch / "a.png", rand({3, 3, 4}));
  const std::string whole = read_file(scratch / "a.png");
  const Values pixels = values_of(read_image(scratch / "a.png"));
  int refused = 0;
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    try {
      const Values read = values_of(read_image(scratch.file("b.png", flipped)));
      CHECK(read == pixels);
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused >= std::ssize(whole) - 8);  // The last chunk has no data.
  CHECK(values_of(read_image(scratch.file("b.png", whole + "more"))) == pixels);
}

TEST_CASE("a PNG is turned as its EXIF says, wherever that stands") {
  const Scratch scratch;
  write_image(scratch / "a.png", rand({3, 3, 4}));
  const std::string plain = read_file(scratch / "a.png");
  const Tensor turned = flip(permute(read_image(scratch / "a.png"), {0, 2, 1}), 2);
  const std::string exif = "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0"s;
  for (const size_t at : {plain.size() - 12, size_t{33}}) {
    for (const std::string& name : {"eXIf"s, "eXIfExif\0\0"s}) {
      scratch.file("b.png", std::string(plain).insert(at, png_chunk(name + exif)));
      CHECK(values_of(read_image(scratch / "b.png")) == values_of(turned));
    }
  }
  CHECK(read_image_size(scratch / "b.png") == Shape{4, 3});
}

TEST_CASE("JPEGs with more after their end, or with a feature that the decoder lacks") {
  const Scratch scratch;
  write_image(scratch / "a.jpg", rand({3, 20, 30}));
  const std::string whole = read_file(scratch / "a.jpg");
  const auto pixels = [&](const std::string& bytes) {
    return values_of(read_image(scratch.file("b.jpg", bytes)));
  };
  const size_t frame = whole.find("\xFF\xC0");
  CHECK(pixels(whole + "a video") == pixels(whole));
  CHECK_ERROR(pixels(std::string(whole).replace(frame + 1, 1, "\xC9")), "b.jpg", "arithmetic");
  CHECK_ERROR(pixels(std::string(whole).replace(frame + 1, 1, "\xC3")), "lossless");
  CHECK_ERROR(pixels(std::string(whole).replace(frame + 4, 1, "\x0C")), "12 bits");
}

TEST_CASE("huge files are refused from their headers, in little memory") {
  Shell user;
  if (!kSanitized) user.prologue = "ulimit -d 500000;";
  const auto huge = [&](const std::string& start) {
    std::filesystem::resize_file(user.folder.file("huge", start), int64_t{8} << 30);
  };
  const auto as_image = [&](const std::string& start, std::string_view cause) {
    huge(start);
    user.fails("convert huge x.npy", cause);
  };
  as_image("\0\0\0 ftypisom"s, "huge: is not");
  user.fails("predict flownet-toy huge huge --device cpu", "huge: is not a PNG");
  user.fails("predict huge a.png b.png --device cpu", "not a safetensors file");
  user.fails("eval flownet-toy huge --device cpu", "not a text file");
  as_image("PIEH" + packed<int32_t>({17'000, 17'000}), "2^28");
  as_image("PF\n17000 17000\n-1\n", "2^28");
  as_image(npy_of("<f4", "17000, 17000, 2", ""), "2^28");
  as_image(npy_of("<f4", "900, 1000, 1000, 2", ""), "must be [H, W]");
  as_image(read_file(user.folder / "a.png").substr(0, 33), "is damaged");
  as_image("\xFF\xD8\xFF", "is damaged");
  for (const char* tag : {"BM", "II*", "RIFF\xFF\xFF\xFF\xFFWEBP"}) as_image(tag, "huge: is ");
  huge(std::string(5000, 'a'));
  user.fails("eval flownet-toy huge --device cpu", "256 MiB");
  CHECK_ERROR(read_idx(user.folder / "huge"), "not an IDX file");
}

TEST_CASE("a safetensors file of many tensors, with brackets and quotes in their names") {
  const Scratch scratch;
  TensorFile file;
  const Tensor one = ones({1});
  for (int i = 0; i < 20'000; ++i) file.tensors[text("[{\\\"", i)] = one;
  save_safetensors(scratch / "a", file);
  CHECK(load_safetensors(scratch / "a").tensors.size() == 20'000);
}

TEST_CASE("lists from a spreadsheet") {
  const Scratch scratch;
  for (const char* name : {"a.png", "b.png", "c.png"}) scratch.file(name, "");
  const auto read = [&](const std::string& text) {
    return read_sample_list(scratch.file("list.csv", text));
  };
  for (const char* text :
       {"left,right,truth,scale\na.png,b.png,c.png,0.5",
        "sep=;\r\na.png;b.png;c.png;0,5\r\n;;;\r\n",
        "Pairs of May, 2nd try;;;\n\nImage 1;Image 2;Truth;Scale\na.png;b.png;c.png;0,50",
        "Scale,right,left,disparity\n0.5,b.png,a.png,c.png",
        ",note,im1,im0,GT,scale,id\n0,,b.png,a.png,c.png,0.5,7",
        "left,right,truth\na.png,b.png,c.png,0.5",
        "'Til June\n\"sep=,\"\na.png,b.png,c.png,\"0,5\""}) {
    INFO(text);
    const std::vector<Sample> samples = read(text);
    REQUIRE(samples.size() == 1);
    CHECK((samples[0].second == scratch / "b.png" && samples[0].scale == 0.5));
  }
  CHECK_ERROR(read("x.png,y.png,z.png\na.png,b.png,c.png"), "line 1", "x.png");
  CHECK_ERROR(read("left,right,disp0,disp1\na.png,b.png,c.png,c.png"), "line 1", "several columns");
  CHECK_ERROR(read("a.png,b.png,c.png\nleft,right,truth"), "line 2");
}

TEST_CASE("in a table, a cell is data") {
  const Scratch scratch;
  for (const char* name : {"a.png", "b.png", "c.png", "#1.png"}) scratch.file(name, "");
  const auto scales = [&](const std::string& text) {
    Values found;
    for (const Sample& sample : read_sample_list(scratch.file("list.csv", text)))
      found.push_back(sample.scale.value_or(0));
    return found;
  };
  for (const std::string text :
       {"id,left,right,truth,scale\n#1,a.png,b.png,c.png,2\n# Later, at night\n# "
        "2,a.png,b.png,c.png,4",
        "#;left;right;truth;scale\n1;a.png;b.png;c.png;2\n#2;a.png;b.png;c.png;4 # checked",
        "left,right,truth,take,scale\na.png,b.png,c.png,#2,2\n#a.png,b.png,c.png,,3\na.png,b.png,c."
        "png,take # 3,4",
        "left\tright\ttruth\tscale\n#1.png\tb.png\tc.png\t2\na.png\tb.png\tc.png\t4",
        "id left right truth scale\n#1 a.png b.png c.png 2\n# At night\n#2 a.png b.png c.png 4",
        "left right truth take scale\na.png b.png c.png #1 2\na.png b.png c.png # 4 #last",
        "note,left,right,truth,\"scale\n(levels)\"\n\"one,\r\n\n# "
        "\"\"two\"\"\",a.png,b.png,c.png,2\n5\" disc,a.png,b.png,c.png,4",
        "#no header, \"really\n#1.png b.png c.png 2 #first\n#a.png b.png c.png "
        "3\na.png,b.png,c.png,4 # last"}) {
    INFO(text);
    CHECK(scales(text) == Values{2, 4});
  }
  for (const std::string header : {"left,right,truth,scale\n", "left,right,truth\n", ""}) {
    for (const std::string cell : {"#N/A", "#DIV/0!", " #REF!"})
      CHECK_ERROR(scales(text(header, "a.png,b.png,c.png,", cell)), "the scale must be", "#");
  }
  CHECK_ERROR(scales("scale,left,right,truth\n2,a.png,b.png,c.png\n#N/A,a.png,b.png,c.png"),
              "#N/A");
  const std::string noted = "left,right,truth,note\na.png,b.png,c.png,\"open\na.png,b.png,c.png,";
  CHECK_ERROR(scales(noted), "line 2", "not closed");
  CHECK_ERROR(scales(noted + "\"shut\""), "line 2", "not closed");
  CHECK_ERROR(scales(noted + "\"\nx.png,b.png,c.png,"), "line 4", "x.png");
}

TEST_CASE("what is transparent lies on grey") {
  const Scratch scratch;
  // One row of three pixels; `more` are chunks before the data.
  const auto reds = [&](char bits, char colour_type, const std::string& row,
                        const std::string& more = "") {
    const Path file = scratch.file(
        "a.png", "\x89PNG\r\n\x1A\n" +
                     png_chunk("IHDR\0\0\0\3\0\0\0\1"s + bits + colour_type + "\0\0\0"s) + more +
                     png_chunk("IDAT" + detail::deflated('\0' + row, false)) + png_chunk("IEND"));
    return values_of(round(4 * slice(read_image(file), 0, 0, 1)));
  };
  CHECK(reds(8, 6, "\0\0\0\0\0\0\0\x80\0\0\0\xFF"s) == Values{2, 1, 0});
  CHECK(reds(8, 4, "\xFF\0\xFF\x80\xFF\xFF"s) == Values{2, 3, 4});
  CHECK(reds(16, 4, "\0\0\0\0\0\0\x80\0\0\0\xFF\xFF"s) == Values{2, 1, 0});
  CHECK(reds(8, 3, "\0\1\2"s, png_chunk("PLTE" + std::string(9, 0)) + png_chunk("tRNS\0\x80"s)) ==
        Values{2, 1, 0});
  CHECK(reds(8, 0, "\0\1\xFF"s, png_chunk("tRNS\0\0"s)) == Values{2, 0, 4});
  CHECK(reds(8, 4, "\0\0\x40\0\xFF\0"s) == Values{0, 1, 4});  // A blank channel hides nothing.
  write_npy(scratch / "a.npy",
            concat({zeros({5, 2, 3}), expand(reshape(arange(2), {2, 1}), {5, 2, 1})}, 2));
  CHECK(mean(read_pair(scratch / "a.npy", scratch / "a.npy").first).item() == 0.25);
}

TEST_CASE("tiny flow is drawn nearly white") {
  CHECK(min(flow_picture(full({2, 2, 2}, 0.05))).item() > 0.9);
  CHECK(min(flow_picture(full({2, 2, 2}, 0.05), 0.071)).item() < 0.1);
}

TEST_CASE("bytes are framed as Pillow does it") {
  const Tensor levels =
      from_values({0, 255, 10, 200, 30, 255, 0, 250, 5, 90, 17, 255, 0, 255, 0}, {1, 3, 5});
  // Image.resize((3, 2), Image.BICUBIC)
  CHECK(values_of(round(255 * framed_image(levels / 255, 2, 3))) ==
        Values{124, 123, 82, 129, 129, 86});
}
