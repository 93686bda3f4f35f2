// A thread keeps one pack of channels for several rows. So each value is read once, and the weights
// and their gradients stay in registers.
#include <bit>

#include <vistape/ops/nn/layer_norm.h>

namespace vt::detail {
namespace {

constexpr int kMostThreads = 512;
constexpr int kLeastGroup = 4;

// A row belongs to a line of threads, which is made of groups that can shuffle.
struct Lines {
  int packs, group, groups, across, down;

  explicit Lines(int count) : packs(count) {
    const auto for_eight = static_cast<int>(std::bit_ceil(static_cast<unsigned>(packs + 7) / 8));
    group = clamped(larger(packs & -packs, for_eight), kLeastGroup, 32);
    groups = (packs + group - 1) / group;
    across = group * groups;
    down = larger(1, kFunctorThreads / across);
  }
  int threads() const { return (across * down + 31) / 32 * 32; }
  VT_HD int stretch() const { return kRowsAhead * down; }

  template <int N>
  using Exchange = Pack<float, N>[kMostThreads / kLeastGroup];

  // Two calls in a row need different exchanges.
  template <int N>
  __device__ Pack<float, N> sum(Pack<float, N> values, int line, Exchange<N>& exchange) const {
    for (int distance = group / 2; distance > 0; distance /= 2)
      for (int i = 0; i < N; ++i) values[i] += __shfl_xor_sync(~0U, values[i], distance);
    if (groups == 1) return values;
    if ((threadIdx.x & (group - 1)) == 0) exchange[threadIdx.x >> (__ffs(group) - 1)] = values;
    __syncthreads();
    const Pack<float, N>* own = exchange + smaller(line, down - 1) * groups;
    values = own[0];
#pragma unroll 1
    for (int i = 1; i < groups; ++i) values += own[i];
    return values;
  }
};

template <class T, int V = 16 / sizeof(T)>
__global__ void __launch_bounds__(kMostThreads, 1)
    layer_norm_kernel(Lines lines, int64_t rows, float eps, const T* x, const float* weight,
                      const float* bias, RowStatistics<float>* statistics, T* y) {
  __shared__ Lines::Exchange<kRowsAhead> exchanges[2];
  const int line = threadIdx.x / lines.across, pack = threadIdx.x % lines.across;
  const int64_t first = int64_t{blockIdx.x} * lines.stretch() + line;
  const int64_t start = first * lines.packs + pack;
  const int step = lines.down * lines.packs;
  const bool works = line < lines.down && pack < lines.packs;
  const auto has = [&](int i) { return works && first + i * lines.down < rows; };
  const float share = 1 / static_cast<float>(lines.packs * V);

  RawPack<T, V> held[kRowsAhead] = {};
  VT_UNROLL
  for (int i = 0; i < kRowsAhead; ++i)
    if (has(i)) held[i] = load_raw<V>(x, start + i * step);
  const auto gain = pack_or<V>(weight, works ? pack : 0, 1);
  const auto shift = pack_or<V>(bias, works ? pack : 0, 0);
  Pack<float, kRowsAhead> means, squares;
  VT_UNROLL
  for (int i = 0; i < kRowsAhead; ++i) means[i] = held[i].widened().sum();
  means = lines.sum(means, line, exchanges[0]) * share;
  VT_UNROLL
  for (int i = 0; i < kRowsAhead; ++i) {
    const auto centred = RowStatistics<float>{means[i], 1}.standardized(held[i].widened());
    squares[i] = works ? centred.dot(centred) : 0;
  }
  squares = lines.sum(squares, line, exchanges[1]);
  VT_UNROLL
  for (int i = 0; i < kRowsAhead; ++i) {
    if (!has(i)) continue;
    const RowStatistics<float> found{means[i], rsqrtf(squares[i] * share + eps)};
    Pack<float, V> result = found.standardized(held[i].widened()) * gain;
    result += shift;
    store(y + (start + i * step) * V, result);
    if (pack == 0) statistics[first + i * lines.down] = found;
  }
}

template <class T, int V = 16 / sizeof(T)>
__global__ void __launch_bounds__(kMostThreads, 1)
    layer_norm_backward_kernel(Lines lines, int64_t rows, const T* x, const float* weight,
                               const RowStatistics<float>* statistics, const T* dy, T* dx,
                               TwoSums<float, V>* parts) {
  __shared__ Lines::Exchange<2 * kRowsAhead> exchanges[2];
  __shared__ TwoSums<float, V> of_threads[kMostThreads];
  const int line = threadIdx.x / lines.across, pack = threadIdx.x % lines.across;
  const int step = lines.down * lines.packs;
  const bool works = line < lines.down && pack < lines.packs;
  const float share = 1 / static_cast<float>(lines.packs * V);
  const auto gain = pack_or<V>(weight, works ? pack : 0, 1);
  TwoSums<float, V> total = {};
  int turn = 0;
  for (int64_t top = int64_t{blockIdx.x} * lines.stretch(); top < rows;
       top += gridDim.x * lines.stretch(), turn ^= 1) {
    const int64_t first = top + line, start = first * lines.packs + pack;
    const auto has = [&](int i) { return works && first + i * lines.down < rows; };
    RawPack<T, V> values[kRowsAhead] = {}, gradients[kRowsAhead] = {}, addends[kRowsAhead] = {};
    RowStatistics<float> found[kRowsAhead] = {};
    VT_UNROLL
    for (int i = 0; i < kRowsAhead; ++i) {
      if (!has(i)) continue;
      values[i] = load_raw<V>(x, start + i * step);
      gradients[i] = load_raw<V>(dy, start + i * step);
      found[i] = statistics[first + i * lines.down];
      addends[i] = load_raw<V>(dx, start + i * step);
    }
    Pack<float, 2 * kRowsAhead> sums;
    VT_UNROLL
    for (int i = 0; i < kRowsAhead; ++i) {
      const auto gradient = gradients[i].widened();
      const auto along = gradient * found[i].standardized(values[i].widened());
      total += {along, gradient};
      sums[2 * i] = works ? along.dot(gain) : 0;
      sums[2 * i + 1] = works ? gradient.dot(gain) : 0;
    }
    sums = lines.sum(sums, line, exchanges[turn]) * share;
    VT_UNROLL
    for (int i = 0; i < kRowsAhead; ++i) {
      if (!has(i)) continue;
      Pack<float, V> result = addends[i].widened();
      result += RowStatistics<float>{sums[2 * i + 1], found[i].scale}.standardized(
          gradients[i].widened() * gain - found[i].standardized(values[i].widened()) * sums[2 * i]);
      store(dx + (start + i * step) * V, result);
    }
  }
  add_lines(total, of_threads, line, lines.down, lines.across);
  if (works && line == 0) parts[int64_t{blockIdx.x} * lines.packs + pack] = total;
}

Lines lines_of(const RowNorm& norm) {
  return Lines(static_cast<int>(norm.channels * size_of(norm.x.dtype()) / 16));
}

}  // namespace

bool layer_norm_fits_cuda(const RowNorm& norm) {
  const int64_t bytes = norm.channels * size_of(norm.x.dtype());
  return may_tune(norm.x.device(), norm.x.dtype()) && bytes % 16 == 0 && bytes <= 16 * kMostThreads;
}

void layer_norm_cuda(const RowNorm& norm, double eps, const Tensor& y) {
  const Lines lines = lines_of(norm);
  const auto run = [&]<class T>(T) {
    launch_kernel("layer_norm.rows", y.device(), layer_norm_kernel<T>,
                  {ceil_div(norm.rows, lines.stretch()), lines.threads()}, lines, norm.rows,
                  static_cast<float>(eps), norm.x.data<T>(),
                  data_or_null<float>(norm.affine.weight), data_or_null<float>(norm.affine.bias),
                  static_cast<RowStatistics<float>*>(norm.statistics.mutable_bytes()),
                  y.mutable_data<T>());
  };
  y.dtype() == DType::f32 ? run(float{}) : run(bf16{});
}

Tensor layer_norm_backward_cuda(const RowNorm& norm, const Tensor& dy, const Tensor& dx) {
  const Lines lines = lines_of(norm);
  const auto run = [&]<class T>(T) {
    const auto kernel = layer_norm_backward_kernel<T>;
    const int64_t blocks = smaller(ceil_div(norm.rows, lines.stretch()),
                                   resident_blocks(dx.device(), kernel, lines.threads()));
    Tensor parts = empty({blocks, 2 * norm.channels}, {dx.device()});
    launch_kernel("layer_norm.rows.backward", dx.device(), kernel, {blocks, lines.threads()}, lines,
                  norm.rows, norm.x.data<T>(), data_or_null<float>(norm.affine.weight),
                  static_cast<const RowStatistics<float>*>(norm.statistics.bytes()), dy.data<T>(),
                  dx.mutable_data<T>(),
                  static_cast<TwoSums<float, 16 / sizeof(T)>*>(parts.mutable_bytes()));
    return parts;
  };
  return dx.dtype() == DType::f32 ? run(float{}) : run(bf16{});
}

}  // namespace vt::detail
