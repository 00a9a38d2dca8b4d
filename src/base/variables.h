#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

namespace sinew {

/// The value of an environment variable, or "".
std::string process_variable(const char* name);

/// The value of the first of these environment variables that is set and not empty, or "".
std::string first_variable(std::initializer_list<const char*> names);

/// Whether that value is 1, on, yes or true, as huggingface_hub reads its switches.
bool variable_is_on(std::initializer_list<const char*> names);

/// The whole number of at least 0 in a variable, or `fallback` if it is not set.
std::int64_t count_in_variable(const char* name, std::int64_t fallback);

}  // namespace sinew
