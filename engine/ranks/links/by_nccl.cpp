#include <dlfcn.h>
#include <nccl.h>

#include <cstdlib>
#include <cstring>

#include <vistape/engine/ranks/link.h>
#include <vistape/tensor/cuda.h>

namespace vt::detail {
namespace {

// NCCL is hundreds of megabytes, so only a run that uses it loads it.
template <class Function>
Function* find(const char* name) {
  static void* const library = dlopen("libnccl.so.2", RTLD_NOW);
  void* found = library != nullptr ? dlsym(library, name) : nullptr;
  require(found != nullptr, "NCCL", "libnccl.so.2 with ", name,
          " cannot be loaded; add its folder to LD_LIBRARY_PATH");
  return reinterpret_cast<Function*>(found);
}
#define NCCL(name) find<decltype(name)>(#name)

void check(ncclResult_t result) {
  if (result != ncclSuccess)
    fail("NCCL", NCCL(ncclGetErrorString)(result), "; NCCL_DEBUG=WARN says more");
}

void require_own_gpu(const Link& link) {
  cudaDeviceProp card = {};
  check_cuda(cudaGetDeviceProperties(&card, link.device.index()), "Ranks");
  // To NCCL, processes with different values of this are on different machines.
  const char* host = std::getenv("NCCL_HOSTID");
  const std::vector<std::string> cards = link.gather(
      std::string(card.uuid.bytes, sizeof card.uuid.bytes) + (host != nullptr ? host : ""));
  for (auto each = cards.begin(); each != cards.end(); ++each) {
    const auto first = std::find(cards.begin(), each, *each);
    require(first == each, "Ranks", "processes ", first - cards.begin(), " and ",
            each - cards.begin(),
            " would share a GPU; start no more processes on a machine than it has GPUs, or use the "
            "CPU");
  }
}

}  // namespace

void add_nccl(Link& link) {
  require_own_gpu(link);
  cuda_stream(link.device);  // Makes it current.
  ncclUniqueId id = {};
  if (link.share.index == 0) check(NCCL(ncclGetUniqueId)(&id));
  std::memcpy(id.internal, link.gather({id.internal, sizeof id.internal})[0].data(),
              sizeof id.internal);
  // It lasts as long as the process: destroying it would wait for every CUDA graph that uses it.
  ncclComm_t all = nullptr;
  check(NCCL(ncclCommInitRank)(&all, static_cast<int>(link.share.count), id,
                               static_cast<int>(link.share.index)));
  // Averaging would make NCCL multiply a lone process's every value by 1.
  const ncclRedOp_t mean = link.share.count > 1 ? ncclAvg : ncclSum;
  link.sum = [all, mean, device = link.device, reduce = NCCL(ncclAllReduce)](
                 const std::vector<Tensor>& tensors, bool averages) {
    // A group is one launch, so a bucket needs no copy into one block.
    check(NCCL(ncclGroupStart)());
    for (const Tensor& x : tensors) {
      void* values = x.mutable_bytes();
      check(reduce(values, values, x.numel(), x.dtype() == DType::f64 ? ncclDouble : ncclFloat,
                   averages ? mean : ncclSum, all, cuda_stream(device)));
    }
    check(NCCL(ncclGroupEnd)());
  };
}

std::string nccl_name() { return text("NCCL ", NCCL_MAJOR, ".", NCCL_MINOR); }

}  // namespace vt::detail
