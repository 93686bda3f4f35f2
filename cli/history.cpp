#include "history.h"

#include <iomanip>

namespace vt::cli {
namespace {

constexpr const char* kHistory = "training/history";

constexpr int64_t kFixedColumns = 5;

// NaN unless the row is a checkpoint that has this figure.
double figure_of(const TrainStatus& row, size_t figure) {
  return row.is_checkpoint && figure < row.validation.size() ? row.validation[figure].second : NAN;
}

}  // namespace

std::string metrics_csv(const std::vector<TrainStatus>& history) {
  const Scores& figures = history.back().validation;
  std::ostringstream csv;
  csv << "step,seconds,lr,loss";
  for (const auto& [name, value] : figures) csv << ",val_" << name;
  for (const TrainStatus& row : history) {
    csv << '\n' << row.step << ',' << row.seconds << ',' << row.lr << ',' << row.loss;
    for (size_t i = 0; i < figures.size(); ++i)
      csv << ',' << (std::isnan(figure_of(row, i)) ? "" : detail::text(figure_of(row, i)));
  }
  return csv.str() + '\n';
}

std::string loss_plot(const std::vector<TrainStatus>& history) {
  double low = INFINITY;
  double high = -low;
  const auto height_of = [](const TrainStatus& row) {
    return std::log10(std::max(row.loss, 1e-12));
  };
  for (const TrainStatus& row : history) {
    low = std::min(low, height_of(row) - 0.01);
    high = std::max(high, height_of(row) + 0.01);
  }
  const auto last_step = static_cast<double>(history.back().step);
  std::ostringstream svg;
  svg << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif" font-size="12">)"
      << R"(<rect width="640" height="360" fill="white"/><text x="70" y="20">Training loss by step</text>)"
      << '\n';
  for (int tick = 0; tick <= 4; ++tick) {
    const int y = 320 - 72 * tick;
    svg << "<path d='M70 " << y << "H610' stroke='#ddd'/><text x='62' y='" << y + 4
        << "' text-anchor='end'>" << std::setprecision(3)
        << std::pow(10, low + (high - low) * tick / 4) << "</text><text x='" << 70 + 135 * tick
        << "' y='342' text-anchor='middle'>" << std::llround(last_step * tick / 4) << "</text>\n";
  }
  svg << "<polyline fill='none' stroke='#1f6fc4' stroke-width='1.5' points='"
      << std::setprecision(5);
  for (const TrainStatus& row : history) {
    svg << 70 + 540 * static_cast<double>(row.step) / last_step << ','
        << 320 - 288 * (height_of(row) - low) / (high - low) << ' ';
  }
  return svg.str() + "'/></svg>\n";
}

void add_history(TensorFile& checkpoint, const std::vector<TrainStatus>& history) {
  const Scores& figures = history.back().validation;
  std::vector<double> table;
  for (const TrainStatus& row : history) {
    table.insert(table.end(),
                 {static_cast<double>(row.step), row.seconds, row.progress, row.lr, row.loss});
    for (size_t i = 0; i < figures.size(); ++i) table.push_back(figure_of(row, i));
  }
  checkpoint.tensors[kHistory] = from_values(
      table, {std::ssize(history), kFixedColumns + std::ssize(figures)}, {.dtype = DType::f64});
}

std::vector<TrainStatus> history_in(const TensorFile& checkpoint) {
  const auto found = checkpoint.tensors.find(kHistory);
  if (found == checkpoint.tensors.end() || found->second.rank() != 2 ||
      found->second.size(1) < kFixedColumns)
    return {};
  const std::vector<double> table = found->second.to_vector<double>();
  const int64_t columns = found->second.size(1);
  std::vector<TrainStatus> history;
  for (auto row = table.begin(); row != table.end(); row += columns) {
    history.push_back({std::llround(row[0]), row[1], row[2], row[3], row[4], {}, true});
    for (int64_t i = kFixedColumns; i < columns; ++i)
      history.back().validation.emplace_back("", row[i]);
  }
  return history;
}

}  // namespace vt::cli
