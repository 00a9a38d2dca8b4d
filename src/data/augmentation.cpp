#include "data/augmentation.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "data/picture_edits.h"

namespace sinew {
namespace {

constexpr double kUnbounded = std::numeric_limits<float>::max();

struct Range {
  double low = 0;
  double high = 0;

  double draw(Random& random) const { return random.uniform(low, high); }
};

/// A transform's `kwargs`. Whatever is not taken from it is refused.
class Kwargs {
 public:
  Kwargs(Json values, std::string source)
      : values_(std::move(values)), source_(std::move(source)) {}

  /// A number or a list of them; empty if the key is absent or null.
  std::vector<double> take_numbers(const char* key) {
    const Json value = json_get_or<Json>(values_, key, Json(), source_);
    values_.erase(key);
    const std::string what = fmt::format("{}.{}", source_, key);
    if (value.is_null()) return {};
    if (value.is_array()) return json_as<std::vector<double>>(value, what);
    return {json_as<double>(value, what)};
  }

  /// [low, high] within `bounds`, or one number for that much on either side of `centre`.
  [[nodiscard]] Range to_range(const char* key, std::span<const double> numbers, double centre,
                               Range bounds) const {
    if (numbers.empty()) return {centre, centre};
    Range range{numbers.front(), numbers.back()};
    if (numbers.size() == 1) range = {std::max(centre - range.low, bounds.low), centre + range.low};
    if (numbers.size() <= 2 && bounds.low <= range.low && range.low <= range.high &&
        range.high <= bounds.high) {
      return range;
    }
    fail_usage("{}.{} is {}, but must be a range from low to high within {:g} and {:g}.", source_,
               key, numbers, bounds.low, bounds.high);
  }

  Range take_range(const char* key, double centre, Range bounds) {
    return to_range(key, take_numbers(key), centre, bounds);
  }

  void refuse_the_rest() const {
    if (values_.empty()) return;
    fail_usage("{}.{} is not implemented. Leave it out.", source_, values_.begin().key());
  }

 private:
  Json values_;
  std::string source_;
};

Augmentation::Transform color_jitter(Kwargs& kwargs) {
  using Edit = void (*)(const at::Tensor&, double);
  std::vector<std::pair<Edit, Range>> edits;
  const auto add = [&](const char* key, Edit edit, double neutral, Range bounds) {
    const Range range = kwargs.take_range(key, neutral, bounds);
    if (range.low != neutral || range.high != neutral) edits.emplace_back(edit, range);
  };
  add("brightness", adjust_brightness, 1, {0, kUnbounded});
  add("contrast", adjust_contrast, 1, {0, kUnbounded});
  add("saturation", adjust_saturation, 1, {0, kUnbounded});
  add("hue", adjust_hue, 0, {-0.5, 0.5});
  return [edits](const at::Tensor& picture, Random& random) {
    for (const std::int64_t i : random.permutation(std::ssize(edits))) {
      edits[i].first(picture, edits[i].second.draw(random));
    }
  };
}

Augmentation::Transform sharpness_jitter(Kwargs& kwargs) {
  return [range = kwargs.take_range("sharpness", 1, {0, kUnbounded})](const at::Tensor& picture,
                                                                      Random& random) {
    adjust_sharpness(picture, range.draw(random));
  };
}

Augmentation::Transform random_affine(Kwargs& kwargs) {
  const Range degrees = kwargs.take_range("degrees", 0, {-360, 360});
  const Range scale = kwargs.take_range("scale", 1, {1e-3, kUnbounded});
  // Each of these lists gives x first and then y.
  const auto take_pair = [&](const char* key, std::size_t per_axis, Range bounds) {
    const std::vector<double> numbers = kwargs.take_numbers(key);
    const std::size_t x_count = std::min(per_axis, numbers.size());
    return std::array{kwargs.to_range(key, std::span(numbers).first(x_count), 0, bounds),
                      kwargs.to_range(key, std::span(numbers).subspan(x_count), 0, bounds)};
  };
  const auto shift = take_pair("translate", 1, {-1, 1});
  const auto shear = take_pair("shear", 2, {-89, 89});
  return [=](const at::Tensor& picture, Random& random) {
    AffineMotion motion{.clockwise_degrees = degrees.draw(random), .scale = scale.draw(random)};
    for (int axis = 0; axis < 2; ++axis) {
      const auto side = static_cast<double>(picture.size(1 - axis));
      motion.shift_pixels.at(axis) = std::round(shift.at(axis).draw(random) * side);
      motion.shear_degrees.at(axis) = shear.at(axis).draw(random);
    }
    apply_affine(picture, motion);
  };
}

Augmentation::Transform identity_transform(Kwargs& /*kwargs*/) {
  return [](const at::Tensor&, Random&) {};
}

Augmentation::Transform make_transform(const Json& description, const std::string& source) {
  static const std::map<std::string, Augmentation::Transform (*)(Kwargs&)> makers{
      {"ColorJitter", color_jitter},
      {"Identity", identity_transform},
      {"RandomAffine", random_affine},
      {"SharpnessJitter", sharpness_jitter},
  };
  const auto type = json_get_or<std::string>(description, "type", "Identity", source);
  if (!makers.contains(type)) {
    fail_usage("{} has the type {}, which is not implemented. Use one of {}.", source, type,
               fmt::join(std::views::keys(makers), ", "));
  }
  Kwargs kwargs(json_get_or<std::map<std::string, Json>>(description, "kwargs", {}, source),
                source + ".kwargs");
  Augmentation::Transform transform = makers.at(type)(kwargs);
  kwargs.refuse_the_rest();
  return transform;
}

Json default_transforms() {
  return parse_json(R"({
    "brightness": {"weight": 1.0, "type": "ColorJitter", "kwargs": {"brightness": [0.8, 1.2]}},
    "contrast": {"weight": 1.0, "type": "ColorJitter", "kwargs": {"contrast": [0.8, 1.2]}},
    "saturation": {"weight": 1.0, "type": "ColorJitter", "kwargs": {"saturation": [0.5, 1.5]}},
    "hue": {"weight": 1.0, "type": "ColorJitter", "kwargs": {"hue": [-0.05, 0.05]}},
    "sharpness": {"weight": 1.0, "type": "SharpnessJitter", "kwargs": {"sharpness": [0.5, 1.5]}},
    "affine": {"weight": 1.0, "type": "RandomAffine",
               "kwargs": {"degrees": [-5.0, 5.0], "translate": [0.05, 0.05]}}})",
                    "the default transforms");
}

}  // namespace

Json chosen_transforms(const Json& tfs) {
  Json chosen = Json::object();
  Json edits = Json::object();
  for (const auto& [key, value] : tfs.items()) {
    (key.find('.') == std::string::npos ? chosen : edits)[key] = value;
  }
  if (chosen.empty() && (tfs.is_null() || !edits.empty())) chosen = default_transforms();
  for (const auto& [key, value] : edits.items()) {
    const std::string source = "--dataset.image_transforms.tfs." + key;
    std::string pointer = "/" + key;
    std::ranges::replace(pointer, '.', '/');
    try {
      chosen[Json::json_pointer(pointer)] = value;
    } catch (const Json::exception&) {
      fail_usage("{} is not a part of a transform. They have weight, type and kwargs.", source);
    }
  }
  return chosen;
}

Augmentation::Augmentation(const ImageTransformOptions& options)
    : random_order_(options.random_order) {
  if (!options.enable) return;
  const Json descriptions = chosen_transforms(options.tfs);
  for (const auto& [name, description] : descriptions.items()) {
    const std::string source = "--dataset.image_transforms.tfs." + name;
    if (!description.is_object()) fail_usage("{} must hold weight, type and kwargs.", source);
    const double weight = json_get_or(description, "weight", 1.0, source);
    if (!(weight > 0)) continue;
    transforms_.push_back(make_transform(description, source));
    weights_.push_back(weight);
  }
  count_ = std::min<std::int64_t>(options.max_num_transforms, std::ssize(transforms_));
}

void Augmentation::apply(const at::Tensor& picture, Random& random) const {
  // The winners of a race with exponential times are a weighted draw without replacement.
  std::vector<std::pair<double, std::size_t>> race;
  race.reserve(weights_.size());
  for (const double weight : weights_) {
    race.emplace_back(-std::log1p(-random.uniform()) / weight, race.size());
  }
  std::ranges::sort(race);
  race.resize(count_);
  if (!random_order_) std::ranges::sort(race, {}, &std::pair<double, std::size_t>::second);
  for (const auto& [time, transform] : race) transforms_[transform](picture, random);
}

}  // namespace sinew
