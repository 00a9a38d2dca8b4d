#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "eval/outcome_figures.h"
#include "report/sections.h"

namespace sinew::report {
namespace {

using Position = std::array<double, 3>;
using Positions = std::vector<Position>;

constexpr std::size_t kMaxFlights = 8;
/// A longer path is thinned, and further targets are left out.
constexpr std::size_t kMaxPathPoints = 1000;
constexpr std::size_t kMaxMarkedTargets = 100;
/// In metres.
constexpr double kFarthest = 1e6;

// The picture holds a square map, and below it a strip for the height.
constexpr double kMapSide = 240;
constexpr double kStripTop = 254;
constexpr double kStripBottom = 290;
constexpr double kStripLeft = 30;

/// Nothing, unless the outcome holds a list of positions under `key`.
Positions positions_in(const Json& outcome, const char* key) {
  const auto is_coordinate = [](const Json& value) {
    return value.is_number() && std::abs(value.get<double>()) < kFarthest;
  };
  Positions positions;
  if (!outcome.contains(key)) return positions;
  for (const Json& point : outcome.at(key)) {
    if (!point.is_array() || point.size() != 3 || !std::ranges::all_of(point, is_coordinate)) {
      return {};
    }
    positions.push_back(point.get<Position>());
  }
  return positions;
}

Positions thinned(const Positions& path) {
  if (path.size() <= kMaxPathPoints) return path;
  Positions kept(kMaxPathPoints);
  for (std::size_t i = 0; i < kept.size(); ++i) {
    kept[i] = path[i * (path.size() - 1) / (kept.size() - 1)];
  }
  return kept;
}

/// The view from above, with x to the right and the origin in the middle.
class FlightMap {
 public:
  FlightMap(const Positions& path, const Positions& targets) {
    for (const Positions* places : {&path, &targets}) {
      for (const auto& [x, y, z] : *places) {
        reach_ = std::max({reach_, 1.1 * std::abs(x), 1.1 * std::abs(y)});
      }
    }
  }

  [[nodiscard]] double x(const Position& place) const {
    return kMapSide / 2 * (1 + (place[0] / reach_));
  }
  [[nodiscard]] double y(const Position& place) const {
    return kMapSide / 2 * (1 - (place[1] / reach_));
  }

  /// A line for each metre, or for each power of ten in a map too wide for that.
  [[nodiscard]] Html grid() const {
    const double interval = std::pow(10.0, std::floor(std::log10(reach_)));
    const auto last = static_cast<int>(reach_ / interval);
    Html lines;
    for (int i = -last; i <= last; ++i) {
      lines += html("M{0:.1f} 0V{1}M0 {0:.1f}H{1}", x({i * interval, 0, 0}), kMapSide);
    }
    return html(R"(<path class="grid" d="{}"/><text x="{:.1f}" y="{}">{} m</text>)", lines,
                std::min(x({interval, 0, 0}), kMapSide - 16), kMapSide - 2,
                format_number(interval));
  }

 private:
  /// In metres, from the middle to an edge.
  double reach_ = 1.25;
};

Html target_marks(const FlightMap& map, const Positions& targets, double reached) {
  Html marks;
  for (std::size_t i = 0; i < std::min(targets.size(), kMaxMarkedTargets); ++i) {
    marks += html(R"(<g class="c1 target{0}"><circle cx="{1:.1f}" cy="{2:.1f}" r="7.5"/>)"
                  R"(<text x="{1:.1f}" y="{2:.1f}">{3}</text></g>)",
                  static_cast<double>(i) < reached ? "" : " open", map.x(targets[i]),
                  map.y(targets[i]), i + 1);
  }
  return marks;
}

/// From the episode's start to its end.
Html height_strip(const Positions& path) {
  double top = 2;
  for (const Position& place : path) top = std::max(top, std::ceil(place[2]));
  Html points;
  for (std::size_t i = 0; i < path.size(); ++i) {
    const double share = static_cast<double>(i) / static_cast<double>(path.size() - 1);
    points += html("{:.1f},{:.1f} ", std::lerp(kStripLeft, kMapSide, share),
                   std::lerp(kStripBottom, kStripTop, std::max(path[i][2], 0.0) / top));
  }
  return html(
      R"(<path class="grid" d="M{0} {1}H{2}M{0} {3}H{2}"/><polyline points="{4}"/>)"
      R"(<text class="y" x="{5}" y="{1}">{6} m</text><text class="y" x="{5}" y="{3}">0</text>)",
      kStripLeft, kStripTop, kMapSide, kStripBottom, points, kStripLeft - 5, format_number(top));
}

Html flight_card(const EpisodeResult& episode, const Positions& path) {
  const Positions targets = positions_in(episode.outcome, kTargetsKey);
  const double reached = kTargetsReached.value_in(episode).value_or(0);
  const bool has_crashed = kCrashRate.value_in(episode).value_or(0) > 0;
  const FlightMap map(path, targets);
  Html points;
  for (const Position& place : path) points += html("{:.1f},{:.1f} ", map.x(place), map.y(place));
  Html picture = map.grid();
  picture += html(R"(<polyline points="{}"/><circle cx="{:.1f}" cy="{:.1f}" r="3.5"/>)", points,
                  map.x(path.front()), map.y(path.front()));
  picture += target_marks(map, targets, reached);
  if (has_crashed) {
    picture += html(R"(<path class="crash" d="M{:.1f} {:.1f}m-5-5l10 10m0-10l-10 10"/>)",
                    map.x(path.back()), map.y(path.back()));
  }
  picture += height_strip(path);
  return html(
      R"(<figure class="card"><figcaption><b>Episode {0}</b> <small>{1} reached</small>{2}</figcaption>
<svg class="c0" viewBox="0 0 {3} {4}" role="img" aria-label="The path of episode {0}">{5}</svg></figure>
)",
      episode.episode, format_number(reached),
      has_crashed ? html(R"( <span class="badge bad">crashed</span>)") : Html(), kMapSide,
      kStripBottom + 6, picture);
}

}  // namespace

Html flight_paths(const Run& run) {
  if (!run.evaluation) return {};
  Html cards;
  std::size_t shown = 0;
  for (const EpisodeResult& episode : run.evaluation->episodes) {
    const Positions path = thinned(positions_in(episode.outcome, kPathKey));
    if (path.size() < 2) continue;
    cards += flight_card(episode, path);
    if (++shown == kMaxFlights) break;
  }
  if (shown == 0) return {};
  return html(R"(<div class="flights">{}</div>
<p><small>From above: a dot marks the start, and targets are numbered in order, hollow if they were not reached. Below each map is the height over time.</small></p>)",
              cards);
}

}  // namespace sinew::report
