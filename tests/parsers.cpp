#include "parsers.h"

#include <vistape/data/formats/raster.h>
#include <vistape/vistape.h>

using namespace vt;
using namespace std::string_literals;

namespace {

void write_netpbm(const Path& path) {
  if (path.extension() == ".txt") return write_file(path, "P3 # c\r\n2 1\n15\n1 2 3 4 5 15\n");
  write_image(path, rand({3, 2, 3}), {path.extension() == ".pgm" ? 16 : 8});
}

void write_list(const Path& path) {
  const std::string text =
      "# c\r\nim1,im2,gt,scale\n/proc/self/exe, \"/proc/self/exe\", '/proc/self/exe', 4\n";
  std::string wide = "\xFF\xFE";
  for (const char letter : text) wide += {letter, '\0'};
  write_file(path, path.extension() == ".wide" ? wide : text);
}

void write_exif(const Path& path) {
  write_file(path,
             "\xFF\xD8\xFF\xE1\0\x1E"
             "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0"
             "\xFF\xC0\0\x0B\x08\0\2\0\3\1\1\x11\0\xFF\xDA\0\2\xFF\xD9"s);
}

}  // namespace

std::vector<Parser> parsers() {
  return {{"netpbm",
           [](const Path& path) {
             if (read_file(path).starts_with('P')) read_image(path);
           },
           {".pgm", ".ppm", ".pfm", ".txt"},
           write_netpbm},
          {"flo",
           [](const Path& path) {
             if (read_file(path).starts_with("PIEH")) read_flow(path);
           },
           {".flo"},
           [](const Path& path) {
             write_flow(path, randn({2, 2, 3}));
           }},
          {"npy",
           [](const Path& path) {
             read_npy(path);
             read_image(path);
           },
           {".npy"},
           [](const Path& path) {
             write_npy(path, rand({2, 3, 2}));
           }},
          {"idx",
           read_idx,
           {".idx", ".gz"},
           [](const Path& path) {
             write_idx(path, ones({2, 3, 4}));
           }},
          {"safetensors",
           load_safetensors,
           {".safetensors"},
           [](const Path& path) {
             save_safetensors(path,
                              {{{"a", randn({2, 3})}, {"b", randint({2}, 9)}}, {{"key", "value"}}});
           }},
          {"list", read_sample_list, {".txt", ".wide"}, write_list},
          {"exif", read_image_size, {".jpg"}, write_exif},
          {"png",
           [](const Path& path) {
             if (read_file(path).starts_with(detail::kPngTag)) read_image(path);
           },
           {".png"},
           [](const Path& path) {
             write_image(path, rand({3, 2, 3}));
           }}};
}
