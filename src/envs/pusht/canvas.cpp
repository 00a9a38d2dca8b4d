#include "envs/pusht/canvas.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace sinew::pusht {
namespace {

constexpr Colour kWhite = 0xffffff;
constexpr Colour kLocked = 0x1000000;
constexpr std::array kChannelShifts{16U, 8U, 0U};

int channel(Colour colour, unsigned shift) { return static_cast<int>((colour >> shift) & 0xffU); }

}  // namespace

Canvas::Axis::Axis(int side, int picture_side) : kept_before(side + 1), taps(picture_side) {
  const double scale = 1 / (static_cast<double>(picture_side) / side);
  for (int i = 0; i < picture_side; ++i) {
    const auto centre = static_cast<float>((i + 0.5) * scale - 0.5);
    const float share = centre - std::floor(centre);
    const auto first = static_cast<int>(std::floor(centre));
    taps[i] = {.kept = {std::max(first, 0), std::min(first + 1, side - 1)},
               .weights = {static_cast<int>(std::lrint(2048 * (1 - share))),
                           static_cast<int>(std::lrint(2048 * share))}};
    for (const int place : taps[i].kept) kept_before[place + 1] = 1;
  }
  std::partial_sum(kept_before.begin(), kept_before.end(), kept_before.begin());
  for (Taps& pixel : taps) {
    for (int& place : pixel.kept) place = kept_before[place];
  }
}

void Canvas::Run::include(Run other) {
  begin = std::min(begin, other.begin);
  end = std::max(end, other.end);
}

Canvas::Canvas(int side, int picture_height, int picture_width)
    : side_(side),
      rows_(side, picture_height),
      columns_(side, picture_width),
      pixels_(rows_.kept_before.back() * columns_.kept_before.back(), kWhite),
      painted_(rows_.kept_before.back()),
      background_(pixels_),
      background_picture_(3 * picture_height * picture_width, 0xff) {}

void Canvas::fill_row(int y, int first_x, int last_x, Colour colour) {
  if (!rows_.keeps(y)) return;
  const Run run{columns_.kept_before[std::clamp(first_x, 0, side_)],
                columns_.kept_before[std::clamp(last_x + 1, 0, side_)]};
  if (run.begin >= run.end) return;
  const int row = rows_.kept_before[y];
  painted_[row].include(run);
  Colour* pixels = kept_row(row);
  for (int x = run.begin; x < run.end; ++x) pixels[x] = pixels[x] >= kLocked ? pixels[x] : colour;
}

void Canvas::blend(int x, int y, Colour colour, float share) {
  if (!rows_.keeps(y) || !columns_.keeps(x)) return;
  const int row = rows_.kept_before[y];
  const int column = columns_.kept_before[x];
  painted_[row].include({column, column + 1});
  Colour& pixel = kept_row(row)[column];
  Colour mixed = 0;
  for (const unsigned shift : kChannelShifts) {
    const float value = share * channel(colour, shift) + (1 - share) * channel(pixel, shift);
    mixed |= static_cast<Colour>(value) << shift;
  }
  pixel = mixed;
}

void Canvas::lock(Colour colour) { std::ranges::replace(pixels_, colour, colour | kLocked); }

void Canvas::keep_as_background() {
  resize_painted(background_picture_.data());
  background_ = pixels_;
  std::ranges::fill(painted_, Run());
}

at::Tensor Canvas::take_picture() {
  at::Tensor picture = at::empty({std::ssize(rows_.taps), std::ssize(columns_.taps), 3}, at::kByte);
  auto* bytes = picture.mutable_data_ptr<std::uint8_t>();
  std::ranges::copy(background_picture_, bytes);
  resize_painted(bytes);
  for (int row = 0; row < std::ssize(painted_); ++row) {
    const Run run = std::exchange(painted_[row], {});
    if (run.begin >= run.end) continue;
    const Colour* background = &background_[row * columns_.kept_before.back()];
    std::copy(background + run.begin, background + run.end, kept_row(row) + run.begin);
  }
  return picture;
}

void Canvas::resize_painted(std::uint8_t* picture) {
  const std::vector<Taps>& columns = columns_.taps;
  for (int y = 0; y < std::ssize(rows_.taps); ++y) {
    const Taps down = rows_.taps[y];
    Run run = painted_[down.kept[0]];
    run.include(painted_[down.kept[1]]);
    if (run.begin >= run.end) continue;
    const std::array<const Colour*, 2> rows{kept_row(down.kept[0]), kept_row(down.kept[1])};
    auto column = std::ranges::partition_point(
        columns, [&](const Taps& across) { return across.kept[1] < run.begin; });
    std::uint8_t* out = picture + 3 * (y * std::ssize(columns) + (column - columns.begin()));
    for (; column != columns.end() && column->kept[0] < run.end; ++column) {
      const Taps across = *column;
      // OpenCV's fixed point, which drops bits before and after the vertical weight.
      const auto weighted = [&](int row, unsigned shift) {
        const int sum = across.weights[0] * channel(rows[row][across.kept[0]], shift) +
                        across.weights[1] * channel(rows[row][across.kept[1]], shift);
        return down.weights[row] * (sum / 16) / 65536;
      };
      for (const unsigned shift : kChannelShifts) {
        *out++ = static_cast<std::uint8_t>((weighted(0, shift) + weighted(1, shift) + 2) / 4);
      }
    }
  }
}

}  // namespace sinew::pusht
