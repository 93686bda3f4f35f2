// A training run's statuses, as files.
#include <iomanip>

#include "run_folder.h"

namespace vt::cli {
namespace {

constexpr const char* kHistory = "training/history";

constexpr int64_t kFixedColumns = 5;

// NaN unless the row is a checkpoint that has this figure.
double figure_of(const TrainStatus& row, size_t figure) {
  return row.is_checkpoint && figure < row.validation.size() ? row.validation[figure].second : NAN;
}

// Those of the latest row that has any, since a resumed run may have stopped validating.
const Scores& figures_in(const std::vector<TrainStatus>& history) {
  const auto has_figures = [](const TrainStatus& row) { return !row.validation.empty(); };
  const auto found = std::find_if(history.rbegin(), history.rend(), has_figures);
  return (found == history.rend() ? history.back() : *found).validation;
}

std::string cell(double value) { return std::isnan(value) ? "" : text(value); }

// A line through the rows that have a value, with its title and its axis on one side of the plot.
std::string curve(const std::vector<TrainStatus>& history, const std::string& title,
                  bool is_validation) {
  // A loss spans decades; a score is easier to read on a linear scale.
  const auto height_of = [&](const TrainStatus& row) {
    return is_validation ? figure_of(row, 0) : std::log10(std::max(row.loss, 1e-12));
  };
  std::vector<std::pair<double, double>> points;
  double low = INFINITY;
  double high = -low;
  for (const TrainStatus& row : history) {
    const double height = height_of(row);
    if (!std::isfinite(height)) continue;
    points.emplace_back(static_cast<double>(row.step) / static_cast<double>(history.back().step),
                        height);
    low = std::min(low, height - 0.01);
    high = std::max(high, height + 0.01);
  }
  if (points.empty()) return "";
  const char* colour = is_validation ? "#d95f02" : "#1f6fc4";
  std::ostringstream svg;
  svg << "<g fill='" << colour << "'><text y='20' "
      << (is_validation ? "x='580' text-anchor='end'>" : "x='70'>") << title << "</text>\n"
      << std::setprecision(4);
  for (int tick = 0; tick <= 4; ++tick) {
    const double height = low + (high - low) * tick / 4;
    svg << "<text y='" << 324 - 72 * tick
        << (is_validation ? "' x='588'>" : "' x='62' text-anchor='end'>")
        << (is_validation ? height : std::pow(10, height)) << "</text>\n";
  }
  std::ostringstream line;
  for (const auto& [share, height] : points) {
    const double x = 70 + 510 * share;
    const double y = 320 - 288 * (height - low) / (high - low);
    line << x << ',' << y << ' ';
    if (is_validation) svg << "<circle r='3' cx='" << x << "' cy='" << y << "'/>";
  }
  return text(svg.str(), "<polyline fill='none' stroke='", colour, "' stroke-width='1.5' points='",
              line.str(), "'/></g>\n");
}

}  // namespace

std::string metrics_csv(const std::vector<TrainStatus>& history) {
  const Scores& figures = figures_in(history);
  std::ostringstream csv;
  csv << "step,seconds,lr,loss";
  for (const auto& [name, value] : figures) csv << ",val_" << name;
  for (const TrainStatus& row : history) {
    csv << '\n' << row.step << ',' << row.seconds << ',' << row.lr << ',' << cell(row.loss);
    for (size_t i = 0; i < figures.size(); ++i) csv << ',' << cell(figure_of(row, i));
  }
  return csv.str() + '\n';
}

std::string loss_plot(const std::vector<TrainStatus>& history) {
  std::ostringstream svg;
  svg << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif" font-size="12">)"
      << R"(<rect width="640" height="360" fill="white"/>)" << '\n';
  for (int tick = 0; tick <= 4; ++tick) {
    svg << "<path d='M70 " << 320 - 72 * tick << "H580' stroke='#ddd'/><text x='"
        << 70 + 510 * tick / 4 << "' y='342' text-anchor='middle'>"
        << (history.back().step * tick + 2) / 4 << "</text>\n";
  }
  svg << curve(history, "Training loss by step", false);
  if (const Scores& figures = figures_in(history); !figures.empty())
    svg << curve(history, "Validation " + figures[0].first, true);
  return svg.str() + "</svg>\n";
}

void add_history(TensorFile& checkpoint, const std::vector<TrainStatus>& history) {
  const Scores& figures = figures_in(history);
  std::vector<double> table;
  for (const TrainStatus& row : history) {
    table.insert(table.end(),
                 {static_cast<double>(row.step), row.seconds, row.progress, row.lr, row.loss});
    for (size_t i = 0; i < figures.size(); ++i) table.push_back(figure_of(row, i));
  }
  checkpoint.tensors[kHistory] = from_values(
      table, {std::ssize(history), kFixedColumns + std::ssize(figures)}, {.dtype = DType::f64});
}

std::vector<TrainStatus> history_in(const TensorFile& checkpoint, Task task) {
  const auto found = checkpoint.tensors.find(kHistory);
  if (found == checkpoint.tensors.end() || found->second.rank() != 2 ||
      found->second.size(1) < kFixedColumns)
    return {};
  const std::vector<double> table = found->second.to_vector<double>();
  const int64_t columns = found->second.size(1);
  // The table has no names, but scoring anything gives them.
  const Tensor blank = zeros(detail::truth_shape(task, {1, 3, 1, 1}));
  const Scores figures =
      score_samples(task, task == Task::classes ? zeros({1, 1}) : blank, blank)[0];
  std::vector<TrainStatus> history;
  for (auto row = table.begin(); row != table.end(); row += columns) {
    history.push_back({std::llround(row[0]), row[1], row[2], row[3], row[4], {}, true});
    for (int64_t i = 0; i < std::min(columns - kFixedColumns, std::ssize(figures)); ++i)
      history.back().validation.emplace_back(figures[i].first, row[kFixedColumns + i]);
  }
  return history;
}

}  // namespace vt::cli
