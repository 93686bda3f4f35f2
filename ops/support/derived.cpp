#include <vistape/engine/capture.h>
#include <vistape/ops/support/derived.h>
#include <vistape/tensor/backend/copy.h>

namespace vt::detail {
namespace {

// A write changes the key, so that an old result is never found.
std::string key_of(const std::vector<Tensor>& sources, std::string key) {
  const auto add = [&](int64_t number) { key += ' ' + std::to_string(number); };
  for (const Tensor& source : sources) {
    key += ';';
    if (!source.defined()) continue;
    add(storage_of(source).created);
    add(storage_of(source).written);
    add(static_cast<int>(source.layout()));
    for (const int64_t size : source.shape()) add(size);
  }
  return key;
}

// Backward closures keep these results alive for the rest of their step.
Tensor while_held(const std::string& key, const std::function<Tensor()>& make) {
  thread_local std::map<std::string, std::weak_ptr<TensorState>> results;
  thread_local size_t room = 0;
  if (const auto known = results.find(key); known != results.end())
    if (const auto state = known->second.lock()) return Tensor(state);
  const auto state = std::make_shared<TensorState>(state_of(make()));
  if (results.size() >= room) {
    std::erase_if(results, [](const auto& entry) { return entry.second.expired(); });
    room = 2 * results.size() + 64;
  }
  // A caller's memory belongs to the stream that it was taken for.
  if (state->storage->owner == nullptr) results[key] = state;
  return Tensor(state);
}

}  // namespace

bool DerivedStore::is_fixed(const Tensor& source) const {
  return !source.defined() || storage_of(source).created < began_ ||
         made_.contains(storage_of(source).created);
}

bool DerivedStore::is_stale() const {
  return std::any_of(last_written_.begin(), last_written_.end(), [](const auto& source) {
    const std::shared_ptr<Storage> storage = source.first.lock();
    return storage == nullptr || storage->written != source.second;
  });
}

Tensor derived_once(const std::vector<Tensor>& sources, const std::string& recipe,
                    const std::function<Tensor()>& make) {
  const auto is_wrapped = [](const Tensor& x) { return x.defined() && storage_of(x).is_wrapped; };
  if (will_record(sources) || std::any_of(sources.begin(), sources.end(), is_wrapped))
    return rearranged_weight(make);
  const std::string key = key_of(sources, recipe);
  DerivedStore* store = DerivedStore::current;
  if (store != nullptr && store->results_.contains(key)) return store->results_[key];
  // A replay must derive its own, since the weights will have changed by then.
  if (is_capturing()) return while_held(key + " captured", make);
  const auto is_fixed = [&](const Tensor& x) { return store->is_fixed(x); };
  if (store == nullptr || !std::all_of(sources.begin(), sources.end(), is_fixed))
    return while_held(key, make);

  const Tensor result = make();
  store->made_.insert(storage_of(result).created);
  for (const Tensor& source : sources) {
    if (source.defined())
      store->last_written_.emplace_back(state_of(source).storage, storage_of(source).written);
  }
  return store->results_[key] = result;
}

Tensor weight_as(const Tensor& weight, const Shape& shape, const TensorOptions& options) {
  if (weight.shape() == shape && weight.dtype() == options.dtype &&
      weight.stored_as(options.layout))
    return converted(weight, options);
  const std::string recipe = text(shape, options.dtype, options.layout == kNhwc);
  return derived_once({detach(weight)}, recipe, [&] {
    Tensor cast = converted(weight, options);
    if (cast.shape() == shape) return cast;
    Tensor padded = zeros(shape, options);
    copy_view(padded, {cast.shape(), padded.strides()}, cast, View::of(cast));
    return padded;
  });
}

}  // namespace vt::detail
