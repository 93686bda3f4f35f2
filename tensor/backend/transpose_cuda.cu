// A block moves one 32x32 tile through shared memory, so that both its reads and its writes run
// along memory. The extra column keeps a tile's column out of a single bank.
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/launch.h>

namespace vt::detail {
namespace {

constexpr int kTile = 32;
constexpr int kWarps = 4;

template <class T>
__global__ void transpose_kernel(T* to, const T* from, int64_t rows, int64_t columns) {
  __shared__ T tile[kTile][kTile + 1];
  // 64-bit divisions would take longer than the copy.
  const auto across = static_cast<unsigned>((columns + kTile - 1) / kTile);
  const auto down = static_cast<unsigned>((rows + kTile - 1) / kTile);
  const int64_t left = int64_t{blockIdx.x % across} * kTile;
  const int64_t top = int64_t{blockIdx.x / across % down} * kTile;
  const int64_t matrix = blockIdx.x / across / down * rows * columns;
  const auto height = static_cast<int>(smaller<int64_t>(rows - top, kTile));
  const auto width = static_cast<int>(smaller<int64_t>(columns - left, kTile));
  const int lane = static_cast<int>(threadIdx.x % kTile);
  const int warp = static_cast<int>(threadIdx.x / kTile);
  from += matrix + (top + warp) * columns + left + lane;
  to += matrix + (left + warp) * rows + top + lane;
  T held[kTile / kWarps] = {};
#pragma unroll
  for (int step = 0; step < kTile; step += kWarps, from += kWarps * columns)
    if (step + warp < height && lane < width) held[step / kWarps] = *from;
#pragma unroll
  for (int step = 0; step < kTile; step += kWarps) tile[step + warp][lane] = held[step / kWarps];
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kTile; step += kWarps, to += kWarps * rows)
    if (step + warp < width && lane < height) *to = tile[lane][step + warp];
}

}  // namespace

void transpose_cuda(const Tensor& to, const Tensor& from, int64_t count, int64_t rows,
                    int64_t columns) {
  dispatch_any(to.dtype(), [&]<class T>() {
    const T* source = from.data<T>(from.layout());
    launch_kernel("transpose", to.device(), transpose_kernel<T>,
                  {count * ceil_div(rows, kTile) * ceil_div(columns, kTile), kTile * kWarps},
                  to.mutable_data<T>(to.layout()), source, rows, columns);
  });
}

}  // namespace vt::detail
