#include "base/variables.h"

#include <cstdlib>

#include "base/json.h"
#include "base/text.h"

namespace sinew {

std::string process_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = process_variable(name); !value.empty()) return value;
  }
  return "";
}

bool variable_is_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(trim(first_variable(names)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::int64_t count_in_variable(const char* name, std::int64_t fallback) {
  const std::string value = process_variable(name);
  if (value.empty()) return fallback;
  const auto count = json_as<std::int64_t>(Json(value), name);
  if (count < 0) fail("{} is {}, but must be 0 or more.", name, count);
  return count;
}

}  // namespace sinew
