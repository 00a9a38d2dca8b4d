#include "batch/mixed.h"

#include "base/error.h"
#include "base/random.h"

namespace sinew {

std::int64_t robot_id(std::string_view robot) {
  return static_cast<std::int64_t>(Random(0, robot).bits() >> 1U);
}

std::string picture_places(std::string_view camera) {
  return fmt::format("mixture.places.{}", camera);
}

at::Tensor pictures_of(const Batch& batch, std::string_view camera, std::int64_t row) {
  if (batch.contains(camera)) return batch.at(camera)[row];
  const auto places = batch.tensors.find(picture_places(camera));
  if (places == batch.tensors.end()) return {};
  const auto place = places->second.accessor<std::int64_t, 2>();
  const std::int64_t height = place[row][1];
  const std::int64_t width = place[row][2];
  if (height == 0) return {};
  return batch.at(kPackedPictures)[row]
      .narrow(0, place[row][0], height * width * 3)
      .view({height, width, 3});
}

}  // namespace sinew
