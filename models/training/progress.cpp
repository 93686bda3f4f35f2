#include <iomanip>

#include <vistape/models/train.h>

namespace vt {
namespace {

std::string clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  return text(whole / 60, ":", std::setfill('0'), std::setw(2), whole % 60);
}

}  // namespace

std::function<void(const TrainStatus&)> progress_printer(std::ostream& out, int64_t batch_size,
                                                         bool is_terminal) {
  return [&out, batch_size, is_terminal](const TrainStatus& status) {
    if (!is_terminal && !status.is_checkpoint) return;
    std::ostringstream line;
    line << std::fixed << "step " << status.step << "  loss " << std::setprecision(4)
         << status.loss;
    if (!status.validation.empty())
      line << "  val " << status.validation[0].first << ' ' << std::setprecision(3)
           << status.validation[0].second;
    line << "  "
         << std::setprecision(
                status.seconds > static_cast<double>(status.step * batch_size) / 10 ? 2 : 0)
         << static_cast<double>(status.step * batch_size) / status.seconds << " samples/s  "
         << clock_time(status.seconds * (1 - status.progress) / status.progress) << " left";
    out << (is_terminal ? "\r\033[K" : "") << line.str()
        << (is_terminal && status.progress < 1 ? "" : "\n") << std::flush;
  };
}

}  // namespace vt
