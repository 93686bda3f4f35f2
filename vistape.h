#pragma once

// All of vistape's public interface.
#include <vistape/data/field.h>
#include <vistape/data/idx.h>
#include <vistape/data/image.h>
#include <vistape/data/loader.h>
#include <vistape/data/npy.h>
#include <vistape/data/pictures.h>
#include <vistape/data/safetensors.h>

#include <vistape/data/synthetic.h>
#include <vistape/engine/capture.h>
#include <vistape/engine/gradcheck.h>
#include <vistape/engine/graph.h>
#include <vistape/engine/optimizer.h>
#include <vistape/engine/profiler.h>
#include <vistape/engine/schedule.h>
#include <vistape/models/flownet_c.h>
#include <vistape/models/flownet_toy.h>
#include <vistape/models/ganet.h>
#include <vistape/models/ganet_toy.h>
#include <vistape/models/swin.h>
#include <vistape/models/train.h>
#include <vistape/models/weights.h>
#include <vistape/ops/ops.h>
#include <vistape/tensor/index_guard.h>
#include <vistape/tensor/map.h>
#include <vistape/tensor/memory.h>
#include <vistape/tensor/random.h>
#include <vistape/tensor/scatter.h>
