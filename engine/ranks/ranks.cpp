#include <cstdlib>
#include <iostream>

#include <vistape/engine/ranks/link.h>

namespace vt {
namespace {

void combine(const detail::Link& link, const std::vector<Tensor>& tensors, bool averages) {
  if (!link.sum) return;
  for (const Tensor& x : tensors) {
    require(
        x.device() == link.device && x.dtype() == compute_dtype(x.dtype()) && is_float(x.dtype()),
        "Ranks", "sums are of f32 or f64 on ", link.device, ", got ", x.dtype(), " on ",
        x.device());
  }
  link.sum(tensors, averages);
}

}  // namespace

int64_t Share::size_in(int64_t batch) const {
  require(index >= 0 && index < count, "Share", "there is no part ", index, " of ", count);
  require(batch % count == 0, "batch", batch, " samples cannot be shared equally among ", count,
          " processes; the batch is their total, and must be a multiple of their number");
  return batch / count;
}

Ranks::~Ranks() {
  if (std::uncaught_exceptions() > exceptions_) {
    link_->end(true);
    return;
  }
  try {
    // The others need this GPU's part in the sums that are still queued.
    if (is_launched()) synchronize(device());
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    link_->end(true);
  }
}

Device Ranks::device() const { return link_->device; }
Share Ranks::share() const { return link_->share; }
bool Ranks::is_launched() const { return link_->sum != nullptr; }
int64_t Ranks::local_count() const { return link_->local_count; }

void Ranks::sum(const std::vector<Tensor>& tensors) const { combine(*link_, tensors, false); }
void Ranks::average(const std::vector<Tensor>& tensors) const { combine(*link_, tensors, true); }
std::vector<std::string> Ranks::gather(const std::string& text) const {
  return link_->gather(text);
}

double Ranks::largest(double value) const {
  for (const std::string& each : gather(text(std::hexfloat, value)))
    value = std::max(value, std::strtod(each.c_str(), nullptr));
  return value;
}

void Ranks::require_same(std::string_view what, const std::string& text) const {
  const std::vector<std::string> all = gather(text);
  for (size_t i = 1; i < all.size(); ++i) {
    require(all[i] == all[0], "Ranks", "the processes must have the same ", what,
            ", but process 0 has '", all[0], "' and process ", i, " has '", all[i], "'");
  }
}

void Ranks::finish() const {
  synchronize(device());
  gather("");
  link_->end(false);
}

}  // namespace vt
