#include "policies/openvla/statistics.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "policies/unnorm_key.h"

namespace sinew::openvla {
namespace {

constexpr double kRangeEps = 1e-8;
constexpr double kRoundingSlack = 1e-6;

Json in_openvla_form(const FeatureStatistics& statistics) {
  Json described = Json::object();
  for (const char* name : {"mean", "std", "max", "min", "q01", "q99"}) {
    if (statistics.contains(name)) described[name] = statistics.at(name);
  }
  return described;
}

}  // namespace

Bounds::Bounds(const Json& described, RangeKind kind, std::string_view source) {
  const bool is_quantiles = kind == RangeKind::kQuantiles;
  const char* low_name = is_quantiles ? "q01" : "min";
  const std::size_t size = json_get<std::vector<double>>(described, low_name, source).size();
  const auto values = [&](const char* name) {
    const auto list = json_get<std::vector<double>>(described, name, source);
    if (list.empty() || list.size() != size ||
        !std::ranges::all_of(list, [](double value) { return std::isfinite(value); })) {
      fail("{}: {} is {}, and must be {} finite numbers like {}. Restore the file.", source, name,
           list, size, low_name);
    }
    return at::tensor(list, at::kDouble);
  };
  low_ = values(low_name);
  const char* high_name = is_quantiles ? "q99" : "max";
  high_ = values(high_name);
  // Averaging may leave the two ends of a constant a rounding apart.
  if ((low_ - high_ > kRoundingSlack * (1 + high_.abs())).any().item<bool>()) {
    fail("{}: {} has a value above {}. Restore the file.", source, low_name, high_name);
  }
  is_constant_ = described.contains("min") && described.contains("max")
                     ? values("min") == values("max")
                     : at::zeros_like(low_, at::kBool);

  const auto mask = json_get_or(described, "mask", std::vector(size, true), source);
  if (mask.size() != size) {
    fail("{}: mask has {} values, and {} has {}. Restore the file.", source, mask.size(), low_name,
         size);
  }
  is_scaled_ = at::tensor(std::vector<std::int64_t>(mask.begin(), mask.end())).to(at::kBool);
}

bool Bounds::leaves_last_as_is() const { return !is_scaled_[-1].item<bool>(); }

std::vector<std::int64_t> Bounds::collapsed_dimensions() const {
  const at::Tensor places = (is_scaled_ & ~is_constant_ & (low_ >= high_)).nonzero().contiguous();
  const auto* first = places.const_data_ptr<std::int64_t>();
  return {first, first + places.numel()};
}

at::Tensor Bounds::normalize(const at::Tensor& values) const {
  const at::Tensor range = (high_ - low_ + kRangeEps).to(at::kFloat);
  const at::Tensor scaled = ((2 * (values - low_.to(at::kFloat)) / range) - 1).clamp(-1, 1);
  return at::where(is_scaled_, scaled, values).masked_fill(is_constant_, 0);
}

at::Tensor Bounds::unnormalize(const at::Tensor& values) const {
  const at::Tensor wide = values.to(at::kDouble);
  return at::where(is_scaled_, (0.5 * (wide + 1) * (high_ - low_)) + low_, wide).to(at::kFloat);
}

NormStats::NormStats(Json by_dataset, std::string source) : source_(std::move(source)) {
  if (by_dataset.is_null()) return;
  if (!by_dataset.is_object()) {
    fail("{} must map each dataset's name to its statistics. Restore the file.", source_);
  }
  by_dataset_ = std::move(by_dataset);
}

void NormStats::add(const std::string& key, const FeatureStatistics& action,
                    const FeatureStatistics* state, std::vector<bool> action_mask) {
  Json& entry = by_dataset_[key];
  entry["action"] = in_openvla_form(action);
  if (action_mask.empty() && action.contains("q01")) {
    action_mask.assign(action.at("q01").size(), true);
  }
  entry["action"]["mask"] = action_mask;
  if (state != nullptr) entry["proprio"] = in_openvla_form(*state);
  if (const auto count = action.find("count"); count != action.end() && !count->second.empty()) {
    entry["num_transitions"] = std::llround(count->second.front());
  }
}

std::vector<std::string> NormStats::keys() const {
  std::vector<std::string> names;
  for (const auto& [key, entry] : by_dataset_.items()) names.push_back(key);
  return names;
}

std::string NormStats::choose(const std::string& wanted) const {
  const std::vector<std::string> names = keys();
  if (names.empty()) {
    fail(
        "{} names no dataset, so the model's actions cannot be unnormalised. Put the "
        "dataset_statistics.json of its training run beside config.json, or fine-tune it.",
        source_);
  }
  if (wanted.empty() && names.size() == 1) return names.front();
  // OpenVLA's LIBERO sets are named after their suites, with this ending.
  for (const std::string& key : {wanted, wanted + "_no_noops"}) {
    if (by_dataset_.contains(key)) return key;
  }
  const std::string message =
      fmt::format("{} has {}. Choose one of these with --policy.unnorm_key:\n  {}", source_,
                  wanted.empty() ? fmt::format("statistics of {} datasets", names.size())
                                 : fmt::format("no statistics named \"{}\"", wanted),
                  fmt::join(names, "\n  "));
  if (wanted.empty()) throw UndecidedStatistics(message, names);
  throw UsageError(message);
}

DatasetBounds NormStats::bounds(const std::string& key, RangeKind kind, bool with_state) const {
  const std::string entry = fmt::format("{}: {}", source_, key);
  const auto part = [&](const char* name) {
    return Bounds(json_member(by_dataset_.at(key), name, entry), kind,
                  fmt::format("{}.{}", entry, name));
  };
  return {.action = part("action"),
          .state = with_state ? std::optional(part("proprio")) : std::nullopt};
}

}  // namespace sinew::openvla
