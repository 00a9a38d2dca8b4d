#pragma once

#include <string_view>

#include "formats/message.h"

// JSON with NumPy arrays in base64, as the json-numpy package writes it.
namespace sinew {

/// Reads an untrusted JSON object. Errors start with `source` ("The request") and name the field.
/// OpenVLA's wrapping, an object whose only member `encoded` holds such JSON as text, is taken off,
/// and `was_wrapped`, if given, says so.
Message parse_json_numpy(std::string_view text, std::string_view source,
                         bool* was_wrapped = nullptr);

/// The object that stands for `array`.
Json to_json_numpy(const at::Tensor& array);

}  // namespace sinew
