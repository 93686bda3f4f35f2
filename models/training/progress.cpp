#include <iomanip>

#include <vistape/models/train.h>

namespace vt {

std::function<void(const TrainStatus&)> progress_printer(std::ostream& out, int64_t batch_size,
                                                         bool is_terminal) {
  return [&out, batch_size, is_terminal](const TrainStatus& status) {
    if (!is_terminal && !status.is_checkpoint) return;
    const auto samples = static_cast<double>(status.step * batch_size);
    const int64_t left = std::llround(status.seconds * (1 - status.progress) / status.progress);
    std::string line =
        text("step ", status.step, "  loss ", std::fixed, std::setprecision(4), status.loss);
    if (!status.validation.empty())
      line += text("  val ", status.validation[0].first, ' ', std::fixed, std::setprecision(3),
                   status.validation[0].second);
    line += text("  ", std::fixed, std::setprecision(status.seconds > samples / 10 ? 2 : 0),
                 samples / status.seconds, " samples/s  ", left / 60, ":", std::setfill('0'),
                 std::setw(2), left % 60, " left");
    out << (is_terminal ? "\r\033[K" : "") << line
        << (is_terminal && status.progress < 1 ? "" : "\n") << std::flush;
  };
}

}  // namespace vt
