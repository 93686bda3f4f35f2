#include "support.h"

#include <cstdlib>
#include <thread>

bool switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

std::vector<Device> devices() {
  if (cuda_device_count() == 0) return {Device::cpu()};
  return {Device::cpu(), Device::cuda()};
}

std::vector<Device> gpus() {
  if (cuda_device_count() > 0) return {Device::cuda()};
  skip(why_no_cuda());
  return {};
}

Path real_data() {
  const char* given = std::getenv("VISTAPE_DATA");
  Path folder = given != nullptr ? given : "../shared/data";
  if (std::filesystem::exists(folder / "formats")) return folder;
  skip("the real data is not in " + folder.string());
  return {};
}

void check_error(const std::function<void()>& action, const std::vector<std::string>& words,
                 const char* file, int line) {
  std::string message = "(nothing was thrown)";
  try {
    action();
  } catch (const Error& error) {
    message = error.what();
  }
  for (const std::string& word : words) {
    INFO(std::string(file), ":", line, ": expected '", word, "' in: ", message);
    CHECK(message.find(word) != std::string::npos);
  }
}

Scratch::Scratch() {
  std::string name = (std::filesystem::temp_directory_path() / "vistape-XXXXXX").string();
  REQUIRE(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path Scratch::file(const std::string& name, std::string_view contents) const {
  write_file(path_ / name, contents);
  return path_ / name;
}

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::thread(work, i);
  for (std::thread& thread : threads) thread.join();
}
