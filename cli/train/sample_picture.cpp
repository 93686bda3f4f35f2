#include <cmath>
#include <utility>

#include "eval/scoring.h"
#include "training_data.h"

namespace vt::cli {
namespace {

Tensor enlarged(const Tensor& picture) {
  const int64_t factor = std::max<int64_t>(1, 1024 / std::max(picture.size(1), picture.size(2)));
  return squeeze(resize(unsqueeze(picture, 0), {factor * picture.size(1), factor * picture.size(2)},
                        {Interpolation::nearest}),
                 0);
}

// Five large images side by side would take seconds to paint and pack.
Tensor thinned(const Tensor& x) {
  constexpr int64_t kLongestSide = 640;
  const int64_t step = (std::max(x.size(-2), x.size(-1)) + kLongestSide - 1) / kLongestSide;
  return slice(slice(x, -2, 0, x.size(-2), step), -1, 0, x.size(-1), step);
}

}  // namespace

std::vector<Tensor> SamplePicture::predict(const Model& model) const {
  std::vector<Tensor> predictions = std::exchange(*validated, {});
  for (size_t i = predictions.size(); i < examples.size(); ++i)
    predictions.push_back(model.predict(examples[i].first, examples[i].second));
  for (Tensor& prediction : predictions) prediction = to(prediction, Device::cpu());
  return predictions;
}

Tensor SamplePicture::draw(const std::vector<Tensor>& predictions) const {
  const bool is_classifier = !examples[0].second.defined();
  std::vector<std::vector<Tensor>> rows(is_classifier ? 3 : 0);
  for (size_t i = 0; i < examples.size(); ++i) {
    if (!is_classifier) {
      rows.push_back(comparison(
          {thinned(examples[i].first), thinned(examples[i].second), thinned(examples[i].truth)},
          thinned(predictions[i])));
      continue;
    }
    rows[0].push_back(squeeze(examples[i].first, 0));
    rows[1].push_back(icon(std::llround(examples[i].truth.item())));
    rows[2].push_back(icon(std::llround(argmax(predictions[i], 1).item())));
  }
  return enlarged(picture_grid(rows));
}

}  // namespace vt::cli
