// TIFF, BMP, WebP and JPEG as other programs save them; see reference/make_images.py.
#include "raw_files.h"
#include "shell.h"

TEST_SUITE_BEGIN("codecs");

namespace {

const Path kImages = "tests/reference/images";

// Whether the file's library is in this build. If not, the case is skipped.
bool has_codec(const Path& file) {
  static const std::string info = Shell().succeeds("info");
  const std::string ending = file.extension();
  const std::string library = ending == ".tif"    ? "libtiff"
                              : ending == ".webp" ? "libwebp"
                              : ending == ".jpg"  ? "libjpeg"
                                                  : "";
  if (library.empty() || !has(info, "no " + library)) return true;
  if (ending != ".jpg") CHECK_ERROR(read_image(file), library + "-dev");
  skip("this build has no " + library);
  return false;
}

// Those that this build can read.
std::vector<Path> saved_images() {
  std::vector<Path> files;
  for (const auto& entry : std::filesystem::directory_iterator(kImages))
    if (!has(entry.path(), "refused") && has_codec(entry.path())) files.push_back(entry.path());
  return files;
}

Tensor pattern_in(const std::string& name) {
  const Tensor x = arange(19), y = reshape(arange(17), {17, 1});
  const Tensor deep =
      1500 * y + 1100 * x + reshape(arange(3), {3, 1, 1}) * (has(name, "grey") ? 0 : 9000) + 7;
  if (name.starts_with("deep")) return deep / 65535;
  const Tensor alpha = floor((x - 3 * floor((x + 0.5) / 3)) * 127.5) / 255;
  const Tensor rgb = floor(deep / 256) / 255;
  return name.starts_with("clear") ? alpha * rgb + (1 - alpha) / 2 : rgb;
}

}  // namespace

TEST_CASE("each saved image reads as its pattern, at its full depth") {
  const std::vector<Path> files = saved_images();
  CHECK(files.size() >= 4);
  for (const Path& file : files) {
    const std::string name = file.filename();
    INFO(name);
    CHECK(read_image_size(file) == Shape{17, 19});
    const double levels = name.starts_with("lossy") ? 9 : name.starts_with("clear") ? 2 : 1e-4;
    CHECK(255 * max(abs(read_image(file) - pattern_in(name))).item() < levels);
  }
}

TEST_CASE("an image that is cut short is an error, or loses no pixel") {
  const Scratch scratch;
  for (const Path& file : saved_images()) {
    const std::string whole = read_file(file);
    const Values pixels = values_of(read_image(file));
    for (size_t length = 1; length < whole.size(); length += 1 + whole.size() / 40) {
      INFO(file.string(), " at ", length);
      try {
        const Values read = values_of(read_image(scratch.file("cut", whole.substr(0, length))));
        CHECK(read == pixels);
      } catch (const Error& error) {
        CHECK(has(error.what(), "cut"));
      }
    }
  }
}

TEST_CASE("pixels that are missing from the middle of a file are an error") {
  const Scratch scratch;
  const auto spoilt = [&](const Path& file, size_t at, const std::string& bytes) {
    return read_image(scratch.file("spoilt", read_file(file).replace(at, bytes.size(), bytes)));
  };
  const std::string end_marker = "\xFF\xD9", junk(60, '\xFF');
  for (const Path& file : {Path("tests/reference/pillow-420.jpg"),
                           kImages / "lossy-pillow-cmyk.jpg", kImages / "lossy-pillow-jpeg.tif"})
    if (has_codec(file))
      CHECK_ERROR(spoilt(file, read_file(file).find("\xFF\xDA") + 30, end_marker), "spoilt",
                  "damaged");
  for (const char* name : {"deep-magick-tiles.tif", "deep-opencv.tif", "rgb-pillow-cmyk.tif"})
    if (has_codec(kImages / name))
      CHECK_ERROR(spoilt(kImages / name, 40, junk), "spoilt", "damaged");
  if (has_codec(kImages / "rgb-opencv.webp"))
    CHECK_ERROR(spoilt(kImages / "rgb-opencv.webp", 26, junk), "spoilt", "damaged");
}

TEST_CASE("kinds that are not read, and sizes over the limit, are refused by name") {
  const Scratch scratch;
  for (const auto& entry :
       {std::pair("refused-signed.tif", "uint16"), {"refused-animation.webp", "animation"}})
    if (has_codec(kImages / entry.first))
      CHECK_ERROR(read_image(kImages / entry.first), entry.first, entry.second);
  std::string bmp = read_file(kImages / "rgb-pillow.bmp");
  CHECK_ERROR(read_image(scratch.file("a", bmp.replace(18, 8, packed<int32_t>({17'000, 17'000})))),
              "2^28");
  CHECK(values_of(read_image(scratch.file("a", bmp.replace(18, 8, packed<int32_t>({19, -17}))))) ==
        values_of(flip(read_image(kImages / "rgb-pillow.bmp"), 1)));
  if (!has_codec(kImages / "deepgrey-pillow-float.tif")) return;
  std::string tiff = read_file(kImages / "deepgrey-pillow-float.tif");
  for (const int at : {18, 30}) tiff.replace(at, 4, packed<int32_t>({17'000}));
  CHECK_ERROR(read_image(scratch.file("a", tiff)), "2^28");
}

TEST_CASE("a JPEG gives Pillow's pixels, also without tables or with stray bytes") {
  if (!has_codec("a.jpg")) return;
  for (const std::string name : {"444", "422", "420"}) {
    CHECK(values_of(read_image("tests/reference/pillow-" + name + ".jpg")) ==
          values_of(read_image("tests/reference/pillow-" + name + ".png")));
  }
  const Scratch scratch;
  write_image(scratch / "a.jpg", rand({3, 20, 30}));
  const std::string whole = read_file(scratch / "a.jpg");
  const auto pixels = [&](const std::string& bytes) {
    return values_of(read_image(scratch.file("b.jpg", bytes)));
  };
  const size_t frame = whole.find("\xFF\xC0"), tables = whole.find("\xFF\xC4"),
               scan = whole.find("\xFF\xDA");
  CHECK(pixels(std::string(whole).erase(tables, scan - tables)) == pixels(whole));
  using namespace std::string_literals;
  for (const size_t at : {frame, tables, scan}) {
    for (const std::string& strays : {"\0\0\0"s, "\xFF\xFF"s, "a\xFF\0b"s})
      CHECK(pixels(std::string(whole).insert(at, strays)) == pixels(whole));
  }
}

TEST_CASE("every command takes every format") {
  const Shell user;
  std::string list;
  int count = 0;
  write_flow(user.folder / "still.flo", zeros({2, 17, 19}));
  for (const Path& file : saved_images()) {
    if (!file.filename().string().starts_with("rgb") && file.extension() != ".bmp") continue;
    const std::string name = text("set/", count % 2, "/", count, file.extension().string());
    user.folder.file(name, read_file(file));
    list += text(name, " ", name, " still.flo\n");
    ++count;
  }
  user.folder.file("list.txt", list);
  CHECK(open_dataset(user.folder / "set", Task::classes).size() == count);
  user.succeeds("predict flownet-toy set/0 --out-dir flow");
  user.succeeds("eval flownet-toy list.txt");
  user.succeeds("train flownet-toy --data list.txt --crop 16 --batch 2 --width 8 --steps 2");
  user.succeeds("convert set/0/0.* a.ppm");
  if (!has_codec(kImages / "deepgrey-opencv.tif")) return;
  CHECK(read_disparity(kImages / "deepgrey-opencv.tif", 2).to_vector()[1] == 553.5);
  CHECK(read_disparity(kImages / "deepgrey-pillow-float.tif").to_vector()[0] == 7 / 65535.0F);
}

TEST_CASE("a BMP's runs and literal stretches are read, and must fill its rows") {
  const Scratch scratch;
  std::string head = read_file(kImages / "grey-pillow.bmp").substr(0, 54 + 1024);
  head.replace(18, 8, packed<int32_t>({5, 2})).replace(30, 4, packed<int32_t>({1}));
  const auto read = [&](std::initializer_list<char> runs) {
    return read_image(scratch.file("runs", head + std::string(runs)));
  };
  CHECK(values_of(round(255 * slice(read({0, 3, 7, 8, 9, 0, 2, 4, 0, 0, 5, 1, 0, 1}), 0, 0, 1))) ==
        Values{1, 1, 1, 1, 1, 7, 8, 9, 4, 4});
  CHECK_ERROR(read({5, 1, 0, 2, 0, 1, 0, 1}), "skips pixels");
  CHECK_ERROR(read({2, 1, 0, 0, 5, 1, 0, 1}), "skips pixels");
  CHECK_ERROR(read({9, 1, 0, 0, 5, 1, 0, 1}), "damaged");
  CHECK_ERROR(read({5, 1, 0, 1}), "cut short");
  head[30] = 2;
  CHECK_ERROR(read({}), "without compression");
}
