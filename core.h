#pragma once

// The public interface of vistape::core: tensors, the tape, the basic ops, and ops of your own.
#include <vistape/engine/capture.h>
#include <vistape/engine/gradcheck.h>
#include <vistape/engine/graph.h>
#include <vistape/engine/interop.h>
#include <vistape/engine/optimizer.h>
#include <vistape/engine/profiler.h>
#include <vistape/engine/ranks.h>
#include <vistape/engine/rule_optimizer.h>
#include <vistape/engine/schedule.h>
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/grids.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/pointwise.h>
#include <vistape/ops/rearrange.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/taps.h>
#include <vistape/ops/unary.h>
#include <vistape/tensor/index_guard.h>
#include <vistape/tensor/memory.h>
#include <vistape/tensor/random.h>
#include <vistape/tensor/scatter.h>
