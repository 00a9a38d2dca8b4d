#include "data/crop_and_jitter.h"

#include <algorithm>
#include <span>

#include "batch/cropped_picture.h"

namespace sinew {
namespace {

// These take values, where the standard's take references, so that the loops are vectorised.
float lesser(float a, float b) { return a < b ? a : b; }
float greater(float a, float b) { return a > b ? a : b; }
float within_unit(float value) { return lesser(greater(value, 0), 1); }

/// The contrast is about the channel's own mean.
void change_light(std::span<float> channel, float brightness, float contrast) {
  double sum = 0;
  float* values = channel.data();
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < channel.size(); ++i) {
    values[i] = within_unit(values[i] + brightness);
    sum += values[i];
  }
  const auto mean = static_cast<float>(sum / static_cast<double>(channel.size()));
  for (float& value : channel) value = within_unit(((value - mean) * contrast) + mean);
}

/// Both are changes in HSV, which keep the value, so one conversion serves them.
void change_colour(CroppedPicture& picture, float saturation, float hue_turns) {
  float* reds = picture.channels[0].data();
  float* greens = picture.channels[1].data();
  float* blues = picture.channels[2].data();
  const std::size_t count = picture.channels[0].size();
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) {
    const float red = reds[i];
    const float green = greens[i];
    const float blue = blues[i];
    const float value = greater(red, greater(green, blue));
    const float chroma = value - lesser(red, lesser(green, blue));
    float scaled_hue = value == green ? (2 * chroma) + blue - red : (4 * chroma) + red - green;
    scaled_hue = value == red ? green - blue : scaled_hue;
    const float sixths = (scaled_hue / greater(chroma, 1e-12F)) + (6 * hue_turns);
    const float new_chroma = lesser(chroma * saturation, value);
    const auto channel = [&](float sector) {
      float k = sixths + sector;
      k -= static_cast<float>(6 * static_cast<int>(k * (1.0F / 6)));
      return value - (new_chroma * within_unit(lesser(k, 4 - k)));
    };
    reds[i] = channel(11);
    greens[i] = channel(9);
    blues[i] = channel(7);
  }
}

}  // namespace

CropAndJitter CropAndJitter::draw(Random& random) {
  return {.place = random.uniform(),
          .brightness = random.uniform(-0.2, 0.2),
          .contrast = random.uniform(0.8, 1.2),
          .saturation = random.uniform(0.8, 1.2),
          .hue_turns = random.uniform(-0.05, 0.05)};
}

void CropAndJitter::apply(const at::Tensor& picture) const {
  CroppedPicture cropped(picture, kOpenVlaCropArea, static_cast<float>(place));
  for (std::vector<float>& channel : cropped.channels) {
    change_light(channel, static_cast<float>(brightness), static_cast<float>(contrast));
  }
  change_colour(cropped, static_cast<float>(saturation), static_cast<float>(hue_turns));
  cropped.store(picture);
}

}  // namespace sinew
