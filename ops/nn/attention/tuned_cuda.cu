// Attention whose scores never leave the chip.
//
// A block owns some tokens of one sequence and head, and streams those of the other side past them,
// loading a part while it works on the one before. Forward keeps a running softmax. Backward runs
// twice, owning queries for dq and then keys for dk and dv, so that no sum crosses warps.
//
// Within each 16, tokens are dealt to slots so that a thread's scores are neighbours in the mask.
#include <cfloat>

#include <vistape/ops/arithmetic.h>
#include <vistape/ops/nn/attention/sequences.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/support/packing.h>
#include <vistape/ops/support/token_tile.h>
#include <vistape/tensor/scatter.h>

namespace vt::detail {
namespace {

enum class Pass { forward, queries, keys };

// The queries with the result or its gradient, or the keys with the values.
template <class T>
struct Side {
  Head<T> scored, mixed;
};

// For each query: its largest score, one over its row's total, and its result times the gradient.
// The first two stay apart, since a mask's huge numbers would swallow the total's logarithm.
enum Statistic { kPeak, kShare, kDot, kStatistics };

template <class T>
struct Problem : SequenceSizes {
  Side<const T> inputs[2];
  const int* rows;
  const int64_t* matrices;
  const float* mask;  // To be added. Its rows are whole packs.
  int mask_rows, mask_columns;
  float* statistics;  // [count, heads, kStatistics, padded_queries]
  int padded_queries;
  Side<T> results[2] = {};  // The result, and the inputs' gradients.
  Scatter<float> dmask = {};

  VT_HD int length(int side) const { return side == 0 ? queries : keys; }
};

// A warp's rows of a tile, in registers.
template <class T, int kHead>
struct HeldRows {
  Left<T> parts[kHead / kTerms<T>];
  VT_DEVICE HeldRows(const auto& tile) {
    VT_UNROLL
    for (int i = 0; i < kHead / kTerms<T>; ++i) parts[i] = tile.left(i * kTerms<T>);
  }
  VT_DEVICE Left<T> left(int first) const { return parts[first / kTerms<T>]; }
};

template <class T, int kDepth, int kOut, Pass kPass>
struct Stream {
  static constexpr int kOwn = kPass == Pass::keys ? 1 : 0;
  static constexpr int kOwnWidth = kDepth + (kPass == Pass::forward ? 0 : kOut);
  // A thread's registers for its sums and its own tokens decide whether it holds those, and how
  // many blocks share a multiprocessor.
  static constexpr int kWords =
      (kPass == Pass::forward ? kOut : kDepth + kOwn * kOut) / 2 + kOwnWidth * sizeof(T) / 8;
  static constexpr bool kIsLight = kPass == Pass::forward && sizeof(T) == 2 && kDepth == 64;
  static constexpr bool kIsHeavy = kPass != Pass::forward && kOut * sizeof(T) == 512;
  static constexpr bool kHolds = kWords <= 144 && !kIsLight;
  static constexpr int kBlocks = kDepth == 32              ? 5 - kOwn
                                 : kIsLight || kWords > 96 ? 2
                                 : kWords > 64             ? 3
                                                           : 4;
  // The tokens that a block owns, and that it streams at a time. Heavy ones just fit 99 KiB.
  static constexpr int kOwned = kIsLight ? 128 : kIsHeavy || kDepth == 32 ? 48 : 64;
  static constexpr int kStep = kIsLight ? 64 : kIsHeavy ? 16 : kDepth == 32 ? 48 : 32;
  static constexpr int kThreads = 2 * kOwned;
  using Scores = Sums<kStep>;
  template <int kHead>
  using OwnTile = TokenTile<T, kHead, kOwned>;
  template <int kHead>
  using Tile = TokenTile<T, kHead, kStep, 2 * kThreads / kStep>;
  template <int kHead>
  using Factor = std::conditional_t<kHolds, HeldRows<T, kHead>, OwnTile<kHead>>;

  static constexpr int kOwnSize =
      OwnTile<kDepth>::kSize + (kPass == Pass::forward ? 0 : OwnTile<kOut>::kSize);
  static constexpr int kPartSize =
      Tile<kDepth>::kSize + Tile<kOut>::kSize + kOwn * kStatistics * kStep * 4 / sizeof(T);
  static constexpr int kBytes = sizeof(T) * (kOwnSize + 2 * kPartSize);

  struct Part {
    Tile<kDepth> scored;
    Tile<kOut> mixed = {scored.tokens.at(kStep).data};
    float* statistics = reinterpret_cast<float*>(mixed.tokens.at(kStep).data);
  };

  const Problem<T>& p;
  const int parts = (p.length(kOwn) + kOwned - 1) / kOwned;
  const int job = block_index() / parts, sequence = job / p.heads;
  const int first_owned = block_index() % parts * kOwned;
  const int own = first_owned + warp_row() + lane_index() / 4 * 2;  // And the token after it.
  const TokenRows rows = {row_of(kOwn, own), row_of(kOwn, own + 1)};
  const bool has_work = first_owned + warp_row() < p.length(kOwn);
  const int begin = p.causal && kOwn == 1 ? first_owned : 0;
  const int end =
      p.causal && kOwn == 0 ? smaller(p.keys, first_owned + kOwned) : p.length(1 - kOwn);
  const int64_t matrix = p.mask == nullptr ? 0 : p.matrices[job] * p.mask_rows * p.mask_columns;
  const OwnTile<kDepth> scored = {dynamic_shared<T>()};
  const OwnTile<kOut> mixed = {scored.tokens.at(kOwned).data};

  VT_DEVICE Stream(const Problem<T>& problem) : p(problem) {
    scored.request(rows, head(p.inputs[kOwn].scored));
    if constexpr (kPass != Pass::forward) mixed.request(rows, head(p.inputs[kOwn].mixed));
    request(begin, buffer(0));
    finish_copies();
  }

  VT_DEVICE int row_of(int side, int token) const {
    const int row = sequence * p.length(side) + token;
    return token >= p.length(side) ? -1 : p.rows == nullptr ? row : p.rows[row];
  }
  template <class U>
  VT_DEVICE Head<U> head(const Head<U>& all) const {
    return {all.first + job % p.heads * all.size, all.stride, all.size};
  }
  VT_DEVICE float* statistic(int which, int query) const {
    return p.statistics + (int64_t{job} * kStatistics + which) * p.padded_queries + query;
  }
  VT_DEVICE static Part buffer(int which) {
    return {{dynamic_shared<T>() + kOwnSize + which * kPartSize}};
  }

  VT_DEVICE void request(int first, const Part& part) const {
    const int slot = part.scored.slot(0), token = first + (slot & ~6) + (slot & 6) * 2;
    const TokenRows at = {row_of(1 - kOwn, token), row_of(1 - kOwn, token + 2)};
    part.scored.request(at, head(p.inputs[1 - kOwn].scored));
    part.mixed.request(at, head(p.inputs[1 - kOwn].mixed));
    if (const int i = 4 * thread_index(); kOwn == 1 && i < kStatistics * kStep) {
      copy_async(part.statistics + i, statistic(i / kStep, first + i % kStep),
                 first + i % kStep < p.padded_queries);
    }
  }

  /// Calls visit(first token, part) for the parts in turn.
  VT_DEVICE void sweep(const auto& visit) const {
    for (int first = begin, which = 0; first < end; first += kStep, which ^= 1) {
      if (first + kStep < end) request(first + kStep, buffer(which ^ 1));
      if (has_work) visit(first, buffer(which));
      finish_copies();
    }
  }

  /// The streamed token of the thread's score `e`, within its part.
  VT_DEVICE static int other(int e) {
    return e / 8 * 16 + lane_index() % 4 * 4 + e / 4 % 2 * 2 + e % 2;
  }
  VT_DEVICE unsigned place_in_mask(int query, int key) const {
    return smaller(query, p.mask_rows - 1) * p.mask_columns + key;
  }

  /// In powers of two, less `peak`. A row is an owned token.
  VT_DEVICE Scores score(int first, const Part& part, const auto& owned, const Scores& peak) const {
    const float scale = p.scale * kLog2E;
    Scores s;
    if (p.mask == nullptr) {
      s = part.scored.products_with(owned) * scale - peak;
    } else {
      const float* numbers = in_register(p.mask + matrix);
      VT_UNROLL
      for (int e = 0; e < kStep / 2; ++e) {
        float* to = s.values + e;
        if (kOwn == 0 && e % 8 < 4 && e % 2 == 0) {
          const int key = smaller(first + other(e), p.mask_columns - 4);
          const float4 four = __ldg(
              reinterpret_cast<const float4*>(numbers + place_in_mask(own + Scores::half(e), key)));
          to[0] = four.x, to[1] = four.y, to[4] = four.z, to[5] = four.w;
        } else if (kOwn == 1 && Scores::half(e) == 0) {
          const int key = smaller(own, p.mask_columns - 2);
          const float2 two = __ldg(
              reinterpret_cast<const float2*>(numbers + place_in_mask(first + other(e), key)));
          to[0] = two.x, to[2] = two.y;
        }
      }
      const Scores products = part.scored.products_with(owned);
      // Rounding towards zero keeps the lowest float finite. A hidden key may be NaN.
      s = Scores::of([&](int e) {
            const float bias = __fmul_rz(s[e], kLog2E);
            return bias == -INFINITY ? bias : fmaf(products[e], scale, bias);
          }) -
          peak;
    }
    const bool on_diagonal =
        p.causal && first + kStep > first_owned && first < first_owned + kOwned;
    if (!on_diagonal && first + kStep <= end) return s;
    return Scores::of([&](int e) {
      const int token = first + other(e), ahead = token - own - Scores::half(e);
      return token >= end || (p.causal && (kOwn == 0 ? ahead > 0 : ahead < 0)) ? -INFINITY : s[e];
    });
  }

  VT_DEVICE void forward() const {
    const Factor<kDepth> q = scored;
    Sums<kOut> out;
    PerRow peak = {-FLT_MAX, -FLT_MAX}, total = {};
    sweep([&](int first, const Part& keys) {
      Scores s = score(first, keys, q, 0);
      const PerRow most = across_row<Larger>(s.template row_parts<Larger>(peak));
      const PerRow decay = {fast_exp2(peak[0] - most[0]), fast_exp2(peak[1] - most[1])};
      peak = most;
      s = (s - most).exp2();
      total = s.row_parts(total * decay);
      out = keys.mixed.mixed_by(s, out * decay);
    });
    if (!has_work) return;
    PerRow share = across_row(total);
    for (float& value : share.values) value = value == 0 ? 0 : __fdividef(1, value);
    if (lane_index() % 4 == 0)
      store(statistic(kPeak, own), peak), store(statistic(kShare, own), share);
    OwnTile<kOut>{scored.tokens.data}.write(rows, out * share, head(p.results[0].mixed));
  }

  VT_DEVICE void queries() const {
    PerRow dot = {}, peak = {}, share = {};
    mixed.for_each_piece(rows, head(p.results[0].mixed),
                         [&](T* dy, T* out, bool present, int half) {
                           if (present) dot[half] += load<kPiece<T>>(dy).dot(load<kPiece<T>>(out));
                         });
    dot = across_row(dot);
    if (has_work) {
      peak = load<2>(statistic(kPeak, own));
      share = load<2>(statistic(kShare, own));
      if (lane_index() % 4 == 0) store(statistic(kDot, own), dot);
    }
    const Factor<kDepth> q = scored;
    const Factor<kOut> dy = mixed;
    Sums<kDepth> dq;
    sweep([&](int first, const Part& keys) {
      const Scores weights = score(first, keys, q, peak).exp2();
      const Scores ds = weights * (keys.mixed.products_with(dy) * share - dot * share);
      dq = keys.scored.mixed_by(ds, dq);
      if (!p.dmask.wanted()) return;
      VT_UNROLL
      for (int i = 0; i < kStep / 8; ++i) {
        const int e = i / 2 * 8 + i % 2 * 2, key = first + other(e);
        if (rows[i % 2] < 0 || key >= end) continue;
        p.dmask.add(matrix + place_in_mask(own + i % 2, key),
                    Pack<float, 4>{ds[e], ds[e + 1], ds[e + 4], ds[e + 5]});
      }
    });
    scored.write(rows, dq * p.scale, head(p.results[0].scored));
  }

  VT_DEVICE void keys() const {
    const Factor<kDepth> k = scored;
    const Factor<kOut> v = mixed;
    Sums<kDepth> dk;
    Sums<kOut> dv;
    sweep([&](int first, const Part& queries) {
      const auto by_query = [&](Statistic which) {
        const float* values = queries.statistics + which * kStep;
        return Scores::of(
            [&](int e) { return load<4>(values + other(e & ~7))[e / 4 % 2 * 2 + e % 2]; });
      };
      Scores weights = score(first, queries, k, by_query(kPeak)).exp2();
      weights = weights * by_query(kShare);
      dv = queries.mixed.mixed_by(weights, dv);
      const Scores dweights = queries.mixed.products_with(v);
      dk = queries.scored.mixed_by(weights * (dweights - by_query(kDot)), dk);
    });
    scored.write(rows, dk * p.scale, head(p.results[1].scored));
    mixed.write(rows, dv, head(p.results[1].mixed));
  }
};

template <class T, int kDepth, int kOut, Pass kPass, class S = Stream<T, kDepth, kOut, kPass>>
__global__ void __launch_bounds__(S::kThreads, S::kBlocks)
    kernel(const __grid_constant__ Problem<T> p) {
  const S stream(p);
  if constexpr (kPass == Pass::forward) stream.forward();
  if constexpr (kPass == Pass::queries) stream.queries();
  if constexpr (kPass == Pass::keys) stream.keys();
}

template <Pass kPass, class T>
void run(Device device, const Problem<T>& p) {
  const auto with = [&]<int kDepth, int kOut>() {
    using S = Stream<T, kDepth, kOut, kPass>;
    constexpr const char* kNames[] = {"attention.forward", "attention.queries", "attention.keys"};
    const int64_t blocks = ceil_div(p.length(S::kOwn), S::kOwned) * p.count * p.heads;
    launch_kernel(kNames[int(kPass)], device, kernel<T, kDepth, kOut, kPass>,
                  {blocks, S::kThreads, S::kBytes}, p);
  };
  const int out = p.inputs[1].mixed.size, widest = std::max(p.inputs[1].scored.size, out);
  if (widest <= 32) return with.template operator()<32, 32>();
  if (widest <= 64) return with.template operator()<64, 64>();
  // Matching takes the mean of coordinates, which are narrow and in f32.
  if (out <= 16) return with.template operator() < 128, sizeof(T) == 4 ? 16 : 128 > ();
  with.template operator()<128, 128>();
}

// As the kernels read it. Backward makes it again, since booleans take far less memory.
Tensor additive(const Tensor& mask, int64_t keys) {
  if (!mask.defined()) return {};
  const Tensor numbers =
      is_float(mask.dtype()) ? converted(detach(mask), DType::f32) : where(mask, 0, -INFINITY);
  return fitted(expand(numbers, mask.shape().with(-1, keys)), -1, keys + shortfall(keys, 4));
}

template <class T>
Tensor attend(std::string_view op, const Sequences& s, std::vector<Tensor> x, const Tensor& mask) {
  const int count = x.size(), parts = 3 / count;
  const Device device = x[0].device();
  const Tensor out = empty(x[0].shape().with(-1, x.back().size(-1) / parts), x[0].options());
  const Tensor statistics = empty({s.count, s.heads, kStatistics, ceil_div(s.queries, 16) * 16},
                                  x[0].options(DType::f32));
  // Of q, k, v or the result, given the memory of a tensor like the one that holds it.
  const auto head = [=]<class U>(U* data, int i) {
    const int stride = (i < 3 ? x[i % count] : out).size(-1);
    const int channels = stride / (i < 3 ? parts : 1);
    return Head<U>{data + i % 3 / count * channels, stride, channels / s.heads};
  };
  const auto problem = [=](const Tensor& bias, const Tensor& dy) {
    const auto input = [&](int i) { return head(x[i % count].data<T>(), i); };
    const Shape sizes = bias.defined() ? bias.shape() : Shape{0, 0};
    return Problem<T>{s,
                      {{input(0), head(data_or_null<T>(dy), 3)}, {input(1), input(2)}},
                      data_or_null<int>(s.rows),
                      data_or_null<int64_t>(s.matrices),
                      data_or_null<float>(bias),
                      int(sizes[-2]),
                      int(sizes[-1]),
                      statistics.mutable_data<float>(),
                      int(statistics.size(-1))};
  };
  const Tensor numbers = additive(mask, s.keys);
  Problem<T> p = problem(numbers, {});
  p.results[0].mixed = head(out.mutable_data<T>(), 3);
  run<Pass::forward>(device, p);
  x.push_back(mask);
  return record(op, x, out, [=](const Tensor& dy, Gradients& grads) {
    const Tensor bias = additive(mask, s.keys);
    std::vector<Tensor> dx(count);
    for (int i = 0; i < count; ++i) dx[i] = empty(x[i].shape(), x[i].options());
    const auto result = [&](int i) { return head(dx[i % count].mutable_data<T>(), i); };
    Problem<T> back = problem(bias, dy);
    back.results[0] = {result(0), head(const_cast<T*>(out.data<T>()), 3)};  // Only read.
    back.results[1] = {result(1), result(2)};
    const Tensor dbias = grads.needed(count) ? zeros(bias.shape(), bias.options()) : Tensor();
    const auto own_queries = [&](ExactSum* sums, bool is_rehearsal) {
      back.dmask = {mutable_data_or_null<float>(dbias), sums, is_rehearsal};
      run<Pass::queries>(device, back);
    };
    if (dbias.defined() && mode().deterministic)
      add_exactly(dbias, own_queries);
    else
      own_queries(nullptr, false);
    run<Pass::keys>(device, back);
    for (int i = 0; i < count; ++i) grads.add(i, std::exchange(dx[i], {}));
    if (dbias.defined()) grads.add(count, sum_to(fitted(dbias, -1, s.keys), mask.shape()));
  });
}

}  // namespace

bool fuses_attention(Device device, DType dtype, int64_t tokens, int64_t head_size) {
  const bool fits = may_tune(device, dtype) && (dtype == DType::bf16 || allows_tf32()) &&
                    has_mma(device) && shared_bytes_limit(device) >= 99 << 10 && tokens > 0 &&
                    tokens < 1 << 30 && head_size <= 128;
  if (!fits && !mode().reference_kernels) note_kernel("untuned");
  return fits;
}

Tensor attend_cuda(std::string_view op, const Sequences& s, const std::vector<Tensor>& inputs,
                   const Tensor& mask) {
  return (inputs[0].dtype() == DType::bf16 ? attend<bf16> : attend<float>)(op, s, inputs, mask);
}

}  // namespace vt::detail
