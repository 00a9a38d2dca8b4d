#pragma once

#include <ATen/ATen.h>

#include "formats/message.h"

namespace sinew::test {

inline at::Tensor flat_picture(int value, at::IntArrayRef shape = {4, 6, 3}) {
  return at::full(shape, value, at::kByte);
}

/// As openpi's LIBERO client sends it. Every value of the state is `mark`.
inline Message libero_request(double mark = 1, const Json& more = Json::object()) {
  Message request{.arrays = {{"observation/image", flat_picture(10)},
                             {"observation/wrist_image", flat_picture(20)},
                             {"observation/state", at::full({8}, mark, at::kDouble)}},
                  .values = {{"prompt", "lift the bowl"}}};
  request.values.update(more);
  return request;
}

}  // namespace sinew::test
