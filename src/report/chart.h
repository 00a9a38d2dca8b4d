#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "report/html.h"
#include "report/run.h"

namespace sinew::report {

/// A longer curve is drawn as this many means, over a band that spans its extremes.
inline constexpr std::size_t kMaxChartPoints = 250;

struct Line {
  std::string label;
  /// Not empty.
  std::span<const Point> points;
  /// An index into the page's palette, which repeats.
  std::size_t colour = 0;
  bool dashed = false;
};

enum class Scale : std::uint8_t {
  kFromZero,
  kPercent,
  /// Logarithmic where the values are positive and span more than a factor of ten.
  kLogIfWide,
};

/// A figure of values against training steps, as inline SVG. `lines` must not be empty.
Html line_chart(std::string_view title, std::span<const Line> lines, Scale scale);

}  // namespace sinew::report
