#include "report/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <vector>

namespace sinew::report {
namespace {

// The picture's size and the plot's edges within it.
constexpr double kWidth = 500;
constexpr double kHeight = 250;
constexpr double kLeft = 56;
constexpr double kRight = 478;
constexpr double kTop = 10;
constexpr double kBottom = 210;

constexpr std::size_t kPaletteSize = 6;
/// A curve of at most this many points marks each one.
constexpr std::size_t kMaxMarkers = 24;

struct Extent {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

struct Axis {
  Extent extent;
  std::vector<double> ticks;
  bool logarithmic = false;

  /// 0 at the low end and 1 at the high end.
  [[nodiscard]] double fraction(double value) const {
    const auto warp = [&](double number) { return logarithmic ? std::log(number) : number; };
    return (warp(value) - warp(extent.low)) / (warp(extent.high) - warp(extent.low));
  }
};

/// The least of 1, 2 and 5 times a power of ten that is at least `least`.
double round_interval(double least) {
  const double power = std::pow(10.0, std::floor(std::log10(least)));
  for (const double factor : {1.0, 2.0, 5.0}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

/// Covers zero and `extent`, and ends on ticks.
Axis linear_axis(Extent extent, double least_interval = 0) {
  extent.include(0);
  if (extent.high - extent.low < 1e-100) extent.high = 1;
  const double interval = round_interval(std::max((extent.high - extent.low) / 5, least_interval));
  Axis axis;
  const auto last = static_cast<int>(std::ceil(extent.high / interval));
  for (auto i = static_cast<int>(std::floor(extent.low / interval)); i <= last; ++i) {
    axis.ticks.push_back(i * interval);
    axis.extent.include(i * interval);
  }
  return axis;
}

Axis log_axis(Extent extent) {
  Axis axis{.extent = {.low = extent.low / 1.15, .high = extent.high * 1.15}, .logarithmic = true};
  const auto first = static_cast<int>(std::floor(std::log10(extent.low)));
  const auto last = static_cast<int>(std::ceil(std::log10(extent.high)));
  const bool few_decades = extent.high < 300 * extent.low;
  for (int power = first; power <= last; power += 1 + ((last - first) / 8)) {
    for (const double factor : few_decades ? std::vector{1.0, 2.0, 5.0} : std::vector{1.0}) {
      const double tick = factor * std::pow(10.0, power);
      if (tick >= axis.extent.low && tick <= axis.extent.high) axis.ticks.push_back(tick);
    }
  }
  return axis;
}

struct Plot {
  Axis steps;
  Axis values;

  [[nodiscard]] double x(double step) const {
    return std::lerp(kLeft, kRight, steps.fraction(step));
  }
  [[nodiscard]] double y(double value) const {
    return std::lerp(kBottom, kTop, values.fraction(value));
  }
  [[nodiscard]] Html vertex(double step, double value) const {
    return html("{:.1f},{:.1f} ", x(step), y(value));
  }
};

Plot fit_plot(std::span<const Line> lines, Scale scale) {
  Extent steps;
  Extent values;
  for (const Line& line : lines) {
    for (const Point& point : line.points) {
      steps.include(point.step);
      values.include(point.value);
    }
  }
  if (scale == Scale::kPercent) values.include(100);
  const bool is_wide = values.low > 0 && values.high > 10 * values.low;
  Plot plot{
      .steps = linear_axis(steps, 1),
      .values = scale == Scale::kLogIfWide && is_wide ? log_axis(values) : linear_axis(values)};
  // The curves reach the right edge, whether or not a tick is there.
  plot.steps.extent.high = std::max(steps.high, 1.0);
  std::erase_if(plot.steps.ticks, [&](double tick) { return tick > plot.steps.extent.high; });
  return plot;
}

Html draw_axes(const Plot& plot, Scale scale) {
  Html axes;
  for (const double tick : plot.values.ticks) {
    axes += html(
        R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text class="y" x="{3}" y="{1:.1f}">{4}{5}</text>)",
        kLeft, plot.y(tick), kRight, kLeft - 8, format_number(tick),
        scale == Scale::kPercent ? "%" : "");
  }
  for (const double tick : plot.steps.ticks) {
    axes += html(R"(<text x="{:.1f}" y="{}">{}</text>)", plot.x(tick), kBottom + 18,
                 format_number(tick));
  }
  axes += html(R"(<text x="{}" y="{}">step</text>)", (kLeft + kRight) / 2, kHeight - 4);
  return axes;
}

struct Bucket {
  Point mean;
  Extent values;
};

std::vector<Bucket> bucketed(std::span<const Point> points) {
  const std::size_t count = std::min(points.size(), kMaxChartPoints);
  std::vector<Bucket> buckets(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t begin = i * points.size() / count;
    const std::size_t size = ((i + 1) * points.size() / count) - begin;
    Point sum{};
    for (const Point& point : points.subspan(begin, size)) {
      sum.step += point.step;
      sum.value += point.value;
      buckets[i].values.include(point.value);
    }
    buckets[i].mean = {.step = sum.step / static_cast<double>(size),
                       .value = sum.value / static_cast<double>(size)};
  }
  return buckets;
}

std::string style_of(const Line& line) {
  return fmt::format("c{}{}", line.colour % kPaletteSize, line.dashed ? " dashed" : "");
}

Html draw_line(const Plot& plot, const Line& line) {
  const std::vector<Bucket> buckets = bucketed(line.points);
  Html shapes;
  if (buckets.size() < line.points.size()) {
    Html band;
    for (const Bucket& bucket : buckets) band += plot.vertex(bucket.mean.step, bucket.values.high);
    for (const Bucket& bucket : std::views::reverse(buckets)) {
      band += plot.vertex(bucket.mean.step, bucket.values.low);
    }
    shapes += html(R"(<polygon points="{}"/>)", band);
  }
  Html path;
  for (const Bucket& bucket : buckets) path += plot.vertex(bucket.mean.step, bucket.mean.value);
  shapes += html(R"(<polyline points="{}"/>)", path);
  if (line.points.size() <= kMaxMarkers) {
    for (const auto [step, value] : line.points) {
      shapes += html(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>step {}: {}</title></circle>)",
                     plot.x(step), plot.y(value), format_number(step), format_number(value));
    }
  }
  return html(R"(<g class="{}">{}</g>)", style_of(line), shapes);
}

}  // namespace

Html line_chart(std::string_view title, std::span<const Line> lines, Scale scale) {
  const Plot plot = fit_plot(lines, scale);
  Html picture = draw_axes(plot, scale);
  Html legend;
  for (const Line& line : lines) {
    picture += draw_line(plot, line);
    if (!line.label.empty())
      legend += html(R"(<li><i class="{}"></i>{}</li>)", style_of(line), line.label);
  }
  return html(
      R"(<figure class="card"><figcaption><b>{0}</b>{1}<ul class="legend">{2}</ul></figcaption>
<svg viewBox="0 0 {3} {4}" role="img" aria-label="{0}">{5}</svg></figure>
)",
      title, plot.values.logarithmic ? html(" <small>log scale</small>") : Html(), legend, kWidth,
      kHeight, picture);
}

}  // namespace sinew::report
