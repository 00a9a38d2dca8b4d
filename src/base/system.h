#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sinew {

/// Sinew's version, such as "0.1.0".
std::string_view version();

/// The cores that this process may use, within its affinity mask and its container's quota.
int usable_cores();

/// Memory that can still be taken without swapping, within the container's limit.
std::int64_t available_memory_bytes();

/// The most memory that this process has held.
std::int64_t peak_memory_bytes();

std::string cpu_name();

/// The local time in a strftime pattern.
std::string local_time(const char* pattern);

}  // namespace sinew
