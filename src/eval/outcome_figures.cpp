#include "eval/outcome_figures.h"

namespace sinew {
namespace {

std::optional<double> number_in(const Json& outcome, std::string_view key) {
  const auto found = outcome.find(key);
  if (found == outcome.end()) return std::nullopt;
  if (found->is_boolean()) return found->get<bool>() ? 1 : 0;
  return found->is_number() ? std::optional(found->get<double>()) : std::nullopt;
}

}  // namespace

std::optional<double> OutcomeFigure::value_in(const EpisodeResult& episode) const {
  const std::optional<double> value = number_in(episode.outcome, key);
  return value ? std::optional(factor * *value) : std::nullopt;
}

std::string OutcomeFigure::format(double value) const {
  return fmt::format("{:.{}f}{}", value, decimals, unit);
}

std::map<std::string, double> outcome_figures(std::span<const EpisodeResult> episodes) {
  std::map<std::string, double> figures;
  for (const OutcomeFigure& figure : kOutcomeFigures) {
    double sum = 0;
    double weights = 0;
    for (const EpisodeResult& episode : episodes) {
      const std::optional<double> value = figure.value_in(episode);
      if (!value) continue;
      const double weight = number_in(episode.outcome, figure.weight_key).value_or(1);
      sum += weight * *value;
      weights += weight;
    }
    if (weights > 0) figures.emplace(figure.name, sum / weights);
  }
  return figures;
}

std::string format_figures(const std::map<std::string, double>& figures) {
  std::string text;
  for (const OutcomeFigure& figure : kOutcomeFigures) {
    const auto found = figures.find(std::string(figure.name));
    if (found == figures.end()) continue;
    text += fmt::format("{}{}: {}.", text.empty() ? "" : " ", figure.label,
                        figure.format(found->second));
  }
  return text;
}

Json without_paths(Json outcome) {
  if (!outcome.is_object()) return outcome;
  outcome.erase(kPathKey);
  outcome.erase(kTargetsKey);
  return outcome;
}

}  // namespace sinew
