#pragma once

// Every public op. pointwise.h makes new ones.
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/conv.h>
#include <vistape/ops/correlation.h>
#include <vistape/ops/correlation_pyramid.h>
#include <vistape/ops/deform_conv.h>
#include <vistape/ops/dropout.h>
#include <vistape/ops/grids.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/lga.h>
#include <vistape/ops/loss.h>
#include <vistape/ops/matmul.h>
#include <vistape/ops/muon.h>
#include <vistape/ops/norm.h>
#include <vistape/ops/pool.h>
#include <vistape/ops/rearrange.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/resize.h>
#include <vistape/ops/sample.h>
#include <vistape/ops/sga.h>
#include <vistape/ops/soft_argmin.h>
#include <vistape/ops/softmax.h>
#include <vistape/ops/unary.h>
#include <vistape/ops/volume.h>
#include <vistape/ops/window.h>
