#include <cmath>
#include <iomanip>
#include <sstream>

#include <vistape/tensor/tensor.h>

namespace vt {
namespace {

constexpr int64_t kShortenAbove = 1000;
constexpr int64_t kShownAtEachEnd = 3;

class Printer {
 public:
  explicit Printer(const Tensor& x) : shape_(x.shape()), values_(x.to_vector<double>()) {
    double largest = 0;
    bool whole = true;
    for (const double value : values_) {
      if (!std::isfinite(value)) continue;
      largest = std::max(largest, std::abs(value));
      whole = whole && value == std::floor(value);
    }
    const bool extreme = largest >= 1e8 || (largest > 0 && largest < 1e-3);
    scientific_ = is_float(x.dtype()) && extreme;
    decimals_ = whole && !scientific_ ? 0 : 4;
    // A first pass finds the widest number shown, so that columns line up.
    std::ostringstream unused;
    print(unused, 0, 0);
  }

  void print(std::ostream& out, int axis, int64_t offset) {
    if (axis == shape_.rank()) return print_number(out, values_[offset]);
    const int64_t size = shape_[axis];
    const int blank_lines = shape_.rank() - axis - 1;
    const std::string separator = text(",", std::string(blank_lines, '\n'),
                                       std::string(blank_lines == 0 ? 1 : axis + 1, ' '));
    const bool shorten = shape_.numel() > kShortenAbove && size > 2 * kShownAtEachEnd;
    out << '[';
    for (int64_t i = 0; i < size && !values_.empty(); ++i) {
      if (i > 0) out << separator;
      if (shorten && i == kShownAtEachEnd) {
        out << "..." << separator;
        i = size - kShownAtEachEnd;
      }
      print(out, axis + 1, offset * size + i);
    }
    out << ']';
  }

 private:
  void print_number(std::ostream& out, double value) {
    const std::string number = std::isnan(value) ? "nan"
                                                 : text(scientific_ ? std::scientific : std::fixed,
                                                        std::setprecision(decimals_), value);
    width_ = std::max(width_, number.size());
    out << std::string(width_ - number.size(), ' ') << number;
  }

  Shape shape_;
  std::vector<double> values_;
  bool scientific_ = false;
  int decimals_ = 0;
  size_t width_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& x) {
  if (!x.defined()) return out << "undefined tensor";
  Printer(x).print(out, 0, 0);
  out << (x.rank() > 1 ? "\n(" : " (") << x.dtype() << x.shape() << ", " << x.device();
  if (!x.stored_as(Layout::planar)) out << ", channels last";
  return out << (x.requires_grad() ? ", requires grad)" : ")");
}

}  // namespace vt
