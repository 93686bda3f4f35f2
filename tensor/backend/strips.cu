#include <bit>

#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/backend/strips.h>
#include <vistape/tensor/launch.h>
#include <vistape/tensor/pack.h>

namespace vt::detail {
namespace {

// In memory, each strip is some bytes of every row. A call moves one word, as wide as its strip's
// alignment allows, in a few rows: one small read at a time cannot keep the memory busy.
struct MoveStrips {
  static constexpr int kMost = 6, kRows = 4;
  struct Move {
    char* to;
    const char* from;
    int64_t to_pitch, from_pitch, word, first_word;
  };
  Move moves[kMost];
  int count;
  int64_t rows, row_words;

  template <class Word>
  VT_HD void copy(const Move& move, int64_t row, int64_t column) const {
    Word words[kRows] = {};
    VT_UNROLL
    for (int i = 0; i < kRows; ++i)
      if (move.from != nullptr && row + i < rows)
        words[i] = reinterpret_cast<const Word*>(move.from + (row + i) * move.from_pitch)[column];
    VT_UNROLL
    for (int i = 0; i < kRows; ++i)
      if (row + i < rows)
        reinterpret_cast<Word*>(move.to + (row + i) * move.to_pitch)[column] = words[i];
  }

  VT_HD void operator()(int64_t index) const {
    const int64_t row = index / row_words * kRows, column = index % row_words;
    int which = 0;
    while (which + 1 < count && column >= moves[which + 1].first_word) ++which;
    const Move& move = moves[which];
    const int64_t at = column - move.first_word;
    if (move.word == 16) return copy<Pack<uint32_t, 4>>(move, row, at);
    if (move.word == 8) return copy<uint64_t>(move, row, at);
    if (move.word == 4) return copy<uint32_t>(move, row, at);
    move.word == 2 ? copy<uint16_t>(move, row, at) : copy<uint8_t>(move, row, at);
  }
};

void move_together(const Tensor& whole, int axis, const std::vector<Strip>& strips, bool joins) {
  const int64_t step = whole.strides()[axis] * size_of(whole.dtype());
  const int64_t pitch = whole.size(axis) * step;
  const int64_t rows = whole.numel() * size_of(whole.dtype()) / pitch;
  MoveStrips batch{};
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const Strip& strip : strips) {
    const int64_t bytes = strip.size * step;
    if (bytes > 0 && (joins || strip.part.defined())) {
      const Tensor& part = parts.emplace_back(converted(strip.part, whole.layout()));
      const int64_t word = 1 << std::countr_zero<uint64_t>(16 | bytes | start | pitch);
      const Tensor &to = joins ? whole : part, &from = joins ? part : whole;
      batch.moves[batch.count++] = {
          static_cast<char*>(to.mutable_bytes()) + (joins ? start : 0),
          from.defined() ? static_cast<const char*>(from.bytes()) + (joins ? 0 : start) : nullptr,
          joins ? pitch : bytes,
          joins ? bytes : pitch,
          word,
          batch.row_words};
      batch.row_words += bytes / word;
    }
    start += bytes;
    if (batch.count < MoveStrips::kMost && &strip != &strips.back()) continue;
    batch.rows = rows;
    launch_on_gpu(whole.device(), ceil_div(rows, MoveStrips::kRows) * batch.row_words, batch);
    batch = {};
  }
}

}  // namespace

void move_strips(Way way, const Tensor& whole, int axis, const std::vector<Strip>& strips) {
  const bool joins = way == Way::join;
  if (whole.numel() == 0) return;
  if (whole.device().is_cuda()) return move_together(whole, axis, strips, joins);
  int64_t start = 0;
  for (const auto& [part, size] : strips) {
    const View place = View::of(whole).narrowed(axis, std::exchange(start, start + size), size);
    if (joins) {
      const Tensor source = part.defined() ? part : zeros({}, whole.options());
      copy_view(whole, place, source, View::of(source).broadcast_to(place.shape));
    } else if (part.defined()) {
      copy_view(part, View::of(part), whole, place);
    }
  }
}

}  // namespace vt::detail
