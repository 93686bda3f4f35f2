// The CPU's matrix product. A task copies a few vectors' width of b into a small panel, then sweeps
// its rows of a past it, keeping a tile of c in registers. a is read where it lies, so the thread
// that has just unfolded a convolution's patches multiplies them from its own cache.
#include <vistape/ops/support/gemm.h>
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/launch.h>

namespace vt::detail {
namespace {

constexpr int64_t kPanelDepth = 192;

template <class T>
struct Strided {
  T* data;
  int64_t row, column, batch;
};

template <class T>
struct Product {
  GemmShape shape;
  Strided<const T> a, b;
  Strided<T> c;
  bool accumulate;
  int64_t row_blocks, panels;
};

template <class T, int kBytes, int kRows, int kMostVectors>
struct Kernel {
  using Vector [[gnu::vector_size(kBytes)]] = T;
  static constexpr int kLanes = kBytes / sizeof(T);
  static constexpr int kMostColumns = kMostVectors * kLanes;

  template <int kVectors>
  static void multiply_tile(Strided<const T> a, const Vector* panel, Strided<T> c, int64_t rows,
                            int64_t columns, int64_t depth, bool accumulate) {
    const T* a_rows[kRows];
    for (int i = 0; i < kRows; ++i) a_rows[i] = a.data + smaller<int64_t>(i, rows - 1) * a.row;
    Vector tile[kRows][kVectors] = {};
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        for (int j = 0; j < kVectors; ++j)
          tile[i][j] += a_rows[i][k * a.column] * panel[k * kVectors + j];
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      if (i >= rows) break;
      for (int j = 0; j < kVectors; ++j) {
        add_vector(c.data + i * c.row + int64_t{j} * kLanes, tile[i][j],
                   columns - int64_t{j} * kLanes, accumulate);
      }
    }
  }

  static void add_vector(T* to, const Vector& sums, int64_t count, bool accumulate) {
    Vector total = sums;
    if (count >= kLanes) {
      Vector before = {};
      if (accumulate) memcpy(&before, to, kBytes);
      total += before;
      memcpy(to, &total, kBytes);
    } else {
      for (int i = 0; i < count; ++i) to[i] = total[i] + (accumulate ? to[i] : 0);
    }
  }

  template <int kVectors>
  static void fill_panel(Vector* panel, Strided<const T> b, int64_t columns, int64_t depth) {
    constexpr int kColumns = kVectors * kLanes;
    for (int64_t k = 0; k < depth; ++k) {
      T* row = reinterpret_cast<T*>(panel + k * kVectors);
      if (b.column == 1 && columns == kColumns) {
        memcpy(row, b.data + k * b.row, sizeof(T) * kColumns);
      } else {
        memset(row, 0, sizeof(T) * kColumns);
        for (int64_t j = 0; j < columns; ++j) row[j] = b.data[k * b.row + j * b.column];
      }
    }
  }

  template <int kVectors>
  static void multiply_panel(const Product<T>& p, int64_t rows, int64_t columns) {
    if constexpr (kVectors > 1) {
      if (columns <= int64_t{kVectors - 1} * kLanes)
        return multiply_panel<kVectors - 1>(p, rows, columns);
    }
    Vector panel[kPanelDepth * kVectors];
    for (int64_t k = 0; k == 0 || k < p.shape.k; k += kPanelDepth) {
      const int64_t depth = smaller(kPanelDepth, p.shape.k - k);
      fill_panel<kVectors>(panel, {p.b.data + k * p.b.row, p.b.row, p.b.column, 0}, columns, depth);
      for (int64_t i = 0; i < rows; i += kRows) {
        multiply_tile<kVectors>({p.a.data + i * p.a.row + k * p.a.column, p.a.row, p.a.column, 0},
                                panel, {p.c.data + i * p.c.row, p.c.row, 1, 0}, rows - i, columns,
                                depth, p.accumulate || k > 0);
      }
    }
  }

  static void run_tasks(const void* context, int64_t first, int64_t last) {
    const auto& whole = *static_cast<const Product<T>*>(context);
    const int64_t vectors = ceil_div(whole.shape.n, kLanes);
    for (int64_t task = first; task < last; ++task) {
      const int64_t panel = task % whole.panels;
      const int64_t block = task / whole.panels % whole.row_blocks;
      const int64_t batch = task / whole.panels / whole.row_blocks;
      const int64_t top = whole.shape.m * block / whole.row_blocks;
      const int64_t bottom = whole.shape.m * (block + 1) / whole.row_blocks;
      const int64_t left = vectors * panel / whole.panels * kLanes;
      const int64_t right = smaller(whole.shape.n, vectors * (panel + 1) / whole.panels * kLanes);
      Product<T> part = whole;
      part.a.data += batch * part.a.batch + top * part.a.row;
      part.b.data += batch * part.b.batch + left * part.b.column;
      part.c.data += batch * part.c.batch + top * part.c.row + left;
      multiply_panel<kMostVectors>(part, bottom - top, right - left);
    }
  }
};

// The tiles are as large as each instruction set's registers allow.
template <class T>
using Baseline = Kernel<T, 16, 4, 2>;
template <class T>
using Avx2 = Kernel<T, 32, 6, 2>;
template <class T>
using Avx512 = Kernel<T, 64, 8, 3>;

template <class T>
VT_AVX2 void run_avx2(const void* context, int64_t first, int64_t last) {
  Avx2<T>::run_tasks(context, first, last);
}

template <class T>
VT_AVX512 void run_avx512(const void* context, int64_t first, int64_t last) {
  Avx512<T>::run_tasks(context, first, last);
}

template <class T>
Strided<const T> strided(const Matrices& m) {
  const auto* data = static_cast<const T*>(m.data());
  if (m.is_transposed) return {data, 1, m.row_stride, m.batch_stride};
  return {data, m.row_stride, 1, m.batch_stride};
}

template <class T>
void multiply(const GemmShape& shape, const Matrices& a, const Matrices& b, const Matrices& c,
              bool accumulate) {
  const std::pair<RangeBody, int> kernels[] = {{Baseline<T>::run_tasks, Baseline<T>::kMostColumns},
                                               {run_avx2<T>, Avx2<T>::kMostColumns},
                                               {run_avx512<T>, Avx512<T>::kMostColumns}};
  const auto [body, columns] = kernels[static_cast<int>(cpu_vectors())];
  constexpr int64_t kFewestRows = 16;
  constexpr int64_t kMostRows = 1024;
  // Threads that share a panel each fill it, so they split rows only where those are plentiful.
  const int64_t panels = ceil_div(shape.n, columns);
  const bool enough_tasks = shape.batch * (shape.m < shape.n ? panels : 1) >= cpu_threads();
  const int64_t sharers = enough_tasks ? 1 : cpu_threads();
  const int64_t row_blocks =
      smaller(sharers * ceil_div(shape.m, sharers * kMostRows), ceil_div(shape.m, kFewestRows));
  const Product<T> product{
      shape,         strided<T>(a),
      strided<T>(b), {static_cast<T*>(c.mutable_data()), c.row_stride, 1, c.batch_stride},
      accumulate,    row_blocks,
      panels};
  parallel_for(shape.batch * row_blocks * product.panels, shape.m / row_blocks * shape.k, body,
               &product);
}

View view_of(const Matrices& m, int64_t batch, int64_t rows, int64_t columns) {
  const Shape strides = m.is_transposed ? Shape{m.batch_stride, 1, m.row_stride}
                                        : Shape{m.batch_stride, m.row_stride, 1};
  return {{batch, rows, columns}, strides, m.offset};
}

Matrices widened(const Matrices& m, int64_t batch, int64_t rows, int64_t columns) {
  const Tensor dense = gathered(m.tensor, view_of(m, batch, rows, columns), Layout::planar);
  return {converted(dense, DType::f32), columns, rows * columns};
}

}  // namespace

void gemm(const GemmShape& shape, const Matrices& a, const Matrices& b, const Matrices& c,
          bool accumulate) {
  const auto [m, n, k, batch] = shape;
  if (m == 0 || n == 0 || batch == 0) return;
  if constexpr (kWithCuda) {
    if (c.tensor.device().is_cuda()) return gemm_cuda(shape, a, b, c, accumulate);
  }
  if (a.tensor.dtype() == DType::f32) return multiply<float>(shape, a, b, c, accumulate);
  if (a.tensor.dtype() == DType::f64) return multiply<double>(shape, a, b, c, accumulate);
  const Matrices sums = widened(c, batch, m, n);
  multiply<float>(shape, widened(a, batch, m, k), widened(b, batch, k, n), sums, accumulate);
  copy_view(c.tensor, view_of(c, batch, m, n), converted(sums.tensor, c.tensor.dtype()),
            View::of(sums.tensor));
}

}  // namespace vt::detail
