#pragma once

#include <vistape/ops/support/op.h>
#include <vistape/ops/window.h>

namespace vt::detail {

/// How a map is cut into shifted windows.
struct WindowGrid {
  int height, width, window, shift;

  static WindowGrid of(std::string_view op, int64_t height, int64_t width,
                       const WindowOptions& options) {
    require_option(op, "window", options.window, 1);
    require_option(op, "the height", height, 1);
    require_option(op, "the width", width, 1);
    require(options.shift >= 0 && options.shift < options.window, op,
            "shift must be from 0 to window - 1, got ", options.shift, " for a window of ",
            options.window);
    require(height % options.window == 0 && width % options.window == 0, op,
            "height and width must be multiples of the window, got ", height, "x", width,
            " for a window of ", options.window, "; pad the map first");
    return {static_cast<int>(height), static_cast<int>(width), static_cast<int>(options.window),
            static_cast<int>(options.shift)};
  }

  VT_HD int across() const { return width / window; }
  VT_HD int down() const { return height / window; }
  VT_HD int64_t per_sample() const { return int64_t{down()} * across(); }

  /// The coordinate in the map of a token of the window at `place` along an axis of `size`.
  VT_HD int unrolled(int place, int token, int size) const {
    const int at = place * window + token + shift;
    return at < size ? at : at - size;
  }

  /// The bias table's row for the tokens s and t of a window.
  VT_HD int64_t table_row(int64_t s, int64_t t) const {
    return (s / window - t / window + window - 1) * (2 * window - 1) + s % window - t % window +
           window - 1;
  }
  /// -100 if the roll has wrapped only one of the two tokens of window w round an edge; else 0.
  VT_HD float mask(int64_t w, int64_t s, int64_t t) const {
    const auto wraps = [&](int64_t token) { return token + shift >= window; };
    const bool split_rows =
        w / across() % down() == down() - 1 && wraps(s / window) != wraps(t / window);
    const bool split_columns =
        w % across() == across() - 1 && wraps(s % window) != wraps(t % window);
    return split_rows || split_columns ? -100 : 0;
  }
};

/// Partition or merge into `shape`, recorded.
Tensor move_tokens_reference(std::string_view op, const WindowGrid& grid, const Tensor& x,
                             const Shape& shape, bool merges);
Tensor move_tokens(std::string_view op, const WindowGrid& grid, const Tensor& x, const Shape& shape,
                   bool merges);

/// Recorded, for any window. q, k, v and the result are [window, token, head, channel].
Tensor attention_reference(const WindowGrid& grid, const std::vector<Tensor>& qkv,
                           const Tensor& table);
Tensor attention_by_products(const WindowGrid& grid, const std::vector<Tensor>& qkv,
                             const Tensor& table);

bool attention_cuda_handles(const WindowGrid& grid, const Tensor& qkv, int64_t heads);
/// Recorded. The head size must be a multiple of 8. `scale` multiplies the products of q and k.
Tensor attention_cuda(const WindowGrid& grid, double scale, const Tensor& qkv, const Tensor& table);

/// Their part for windows of more than 64 tokens.
bool streamed_attention_fits(const WindowGrid& grid, const Tensor& qkv, int64_t heads);
Tensor streamed_attention(const WindowGrid& grid, double scale, const Tensor& qkv,
                          const Tensor& table);

}  // namespace vt::detail
