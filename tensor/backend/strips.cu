#include <bit>

#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/backend/strips.h>
#include <vistape/tensor/launch.h>
#include <vistape/tensor/pack.h>

namespace vt::detail {
namespace {

// In memory, each strip is some bytes of every row. A call moves one word, as wide as its strip's
// alignment allows.
struct MoveStrips {
  static constexpr int kMost = 6;
  struct Move {
    char* to;
    const char* from;
    int64_t to_pitch, from_pitch, word, first_word;
  };
  Move moves[kMost];
  int count;
  int64_t row_words;

  template <class Word>
  VT_HD static void copy(char* to, const char* from) {
    *reinterpret_cast<Word*>(to) = from != nullptr ? *reinterpret_cast<const Word*>(from) : Word{};
  }

  VT_HD void operator()(int64_t index) const {
    const int64_t row = index / row_words, column = index - row * row_words;
    int which = 0;
    while (which + 1 < count && column >= moves[which + 1].first_word) ++which;
    const Move& move = moves[which];
    const int64_t at = (column - move.first_word) * move.word;
    char* to = move.to + row * move.to_pitch + at;
    const char* from = move.from != nullptr ? move.from + row * move.from_pitch + at : nullptr;
    if (move.word == 16) return copy<Pack<uint32_t, 4>>(to, from);
    if (move.word == 8) return copy<uint64_t>(to, from);
    if (move.word == 4) return copy<uint32_t>(to, from);
    move.word == 2 ? copy<uint16_t>(to, from) : copy<uint8_t>(to, from);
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
    launch(whole.device(), rows * batch.row_words, batch);
    batch = {};
  }
}

void move_strips(const Tensor& whole, int axis, const std::vector<Strip>& strips, bool joins) {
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

}  // namespace

void join_strips(const Tensor& whole, int axis, const std::vector<Strip>& strips) {
  move_strips(whole, axis, strips, true);
}

void cut_strips(const Tensor& whole, int axis, const std::vector<Strip>& strips) {
  move_strips(whole, axis, strips, false);
}

}  // namespace vt::detail
