#include <vistape/engine/capture/branches.h>
#include <vistape/engine/ranks.h>

namespace vt {
namespace detail {

// Averages gradients in buckets as backward finishes them, on a stream of their own. That needs the
// same tape in every process; if they differ, all gradients wait until backward ends.
class Buckets : TapeHook {
 public:
  Buckets(const Ranks& ranks, const std::vector<Tensor>& parameters)
      : ranks_(ranks), parameters_(parameters) {
    int64_t total = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      places_[&state_of(parameters[i])] = i;
      total += parameters[i].requires_grad() ? bytes_of(parameters[i]) : 0;
    }
    // Large enough to fill the links, and several, so that only the last is waited for.
    bucket_bytes_ = std::min<int64_t>(total / 4, 32 << 20);
  }

 private:
  static int64_t bytes_of(const Tensor& x) { return x.numel() * size_of(x.dtype()); }

  std::string outline_of(const Tape& tape) const {
    size_t hash = 0;
    const auto mix = [&](size_t value) { hash = (hash ^ value) * 0x100000001B3; };
    for (const Node& node : tape.nodes) {
      mix(std::hash<std::string>()(node.op));
      for (const int64_t slot : node.inputs) mix(slot);
    }
    for (const Slot& slot : tape.slots) {
      const auto place = places_.find(slot.owner.defined() ? &state_of(slot.owner) : nullptr);
      mix(2 * (place != places_.end() ? place->second + 1 : 0) + (slot.gradient.defined() ? 1 : 0));
    }
    return std::to_string(hash);
  }

  void around_backward(const Tape& tape, const Work& work) override {
    const Override deeper(depth_, depth_ + 1);
    if (depth_ > 1) return work();
    const std::vector<std::string> outlines = ranks_.gather(outline_of(tape));
    are_alike_ = std::equal(outlines.begin() + 1, outlines.end(), outlines.begin());
    is_late_.assign(parameters_.size(), '0');
    work();
    add_late_ones();
    send();
    wait();
  }

  void around_ready(const Tensor& leaf, const Tensor&, const Work& work) override {
    const auto place = places_.find(&state_of(leaf));
    if (place == places_.end()) return work();
    // An inner Graph, as of recomputed(), may add to a gradient again and again.
    const bool is_late = !are_alike_ || depth_ > 1;
    if (is_late && sent_) gpu::queue_wait(ranks_.device(), sent_);
    work();
    if (is_late) {
      is_late_[place->second] = '1';
      return;
    }
    bucket_.push_back(leaf.grad());
    if ((filled_ += bytes_of(leaf)) >= bucket_bytes_) send();
  }

  // What no process has used stays without a gradient, as it would in one process.
  void add_late_ones() {
    const std::vector<std::string> all = ranks_.gather(is_late_);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (std::all_of(all.begin(), all.end(), [&](const auto& late) { return late[i] == '0'; }))
        continue;
      const Tensor& parameter = parameters_[i];
      Tensor& gradient = state_of(parameter).grad;
      if (!gradient.defined())
        gradient = zeros(parameter.shape(), parameter.options(parameter.layout()));
      // The last bucket may have it already.
      if (std::none_of(bucket_.begin(), bucket_.end(),
                       [&](const Tensor& x) { return &storage_of(x) == &storage_of(gradient); }))
        bucket_.push_back(gradient);
    }
  }

  void send() {
    const std::vector<Tensor> bucket = std::exchange(bucket_, {});
    filled_ = 0;
    if (bucket.empty()) return;
    if (!ranks_.device().is_cuda()) return ranks_.average(bucket);
    // A branch waits for those that still make these gradients, so that backward need not.
    on_branch([&] {
      for (const Tensor& gradient : bucket) gradient.mutable_bytes();
      if constexpr (kWithCuda)
        sent_ = queue_aside(ranks_.device(), kStreamOfSums, [&] { ranks_.average(bucket); });
    });
  }

  void wait() {
    if (sent_) gpu::queue_wait(ranks_.device(), std::exchange(sent_, {}));
  }

  const Ranks& ranks_;
  std::vector<Tensor> parameters_, bucket_;
  std::map<const TensorState*, size_t> places_;
  int64_t bucket_bytes_, filled_ = 0;
  int depth_ = 0;
  bool are_alike_ = true;
  std::string is_late_;
  gpu::Handle sent_;
};

const Ranks* ranks_of_batch() {
  const DataParallel* together = DataParallel::newest();
  if (together == nullptr || together->ranks().share().count == 1) return nullptr;
  for (const Recorder* each = Recorder::newest(); each != nullptr; each = each->next())
    if (each->tape != nullptr) return &together->ranks();
  return nullptr;
}

}  // namespace detail

DataParallel::DataParallel(const Ranks& ranks, const std::vector<Tensor>& parameters)
    : ranks_(ranks) {
  if (!ranks.is_launched()) return;
  std::string shapes;
  int64_t values = 0;
  for (const Tensor& x : parameters) {
    shapes += text(x.shape(), x.dtype(), x.layout() == detail::kNhwc, x.requires_grad());
    values += x.numel();
  }
  ranks.require_same("parameters",
                     text(values, " values in ", parameters.size(), " tensors, checksum ",
                          std::hash<std::string>()(shapes) % 1000000));
  // The sum of the leader's values and zeros.
  for (const Tensor& x : parameters)
    if (!ranks.leads()) x.fill(0);
  ranks.sum(parameters);
  buckets_ = std::make_unique<detail::Buckets>(ranks, parameters);
}

DataParallel::~DataParallel() = default;

}  // namespace vt
