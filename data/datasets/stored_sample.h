#pragma once

#include <array>

#include <vistape/data/dataset.h>
#include <vistape/data/formats/raster.h>

namespace vt::detail {

/// A sample's files, decoded and no more. The parts that it lacks are empty.
struct StoredSample {
  Raster first = {}, second = {}, truth = {}, invalid = {};
  int64_t label = 0;

  std::array<const Raster*, 4> parts() const { return {&first, &second, &truth, &invalid}; }
};

/// Throws, naming the files, if their sizes differ.
StoredSample read_stored(const Dataset& dataset, int64_t index);

}  // namespace vt::detail
