#pragma once

#include "../trial.h"

using Paths = std::vector<std::string>;
inline const std::vector<Precision> kTuned = {Precision::f32, Precision::tf32, Precision::bf16};

/// `paths`, or none for code compiled for sm_75, which must give the same results without mma.
Paths if_mma(Device gpu, const Paths& paths);

/// Compares the trial with the references in f64, and checks that each of `paths` was taken.
void check_parity(const Trial& trial, const Paths& paths,
                  const std::vector<Precision>& precisions = kTuned, bool cudnn = true);
