#pragma once

#include <algorithm>
#include <optional>
#include <random>

#include "storage/s3/client.h"
#include "support/s3.h"
#include "support/support.h"

namespace sinew::test {

constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

/// No two mebibytes of it are alike.
inline std::string some_bytes(std::size_t size, unsigned seed = 0) {
  std::mt19937 random(seed);
  std::string bytes;
  while (bytes.size() < size) {
    std::string block(251, ' ');
    for (char& byte : block) byte = static_cast<char>(random());
    for (int i = 0; i < 1000; ++i) bytes += block;
  }
  bytes.resize(size);
  return bytes;
}

inline std::optional<StoreFault> fault_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const StoreError& error) {
    return error.fault();
  }
  return std::nullopt;
}

/// A bucket whose parts are the smallest that there can be.
class WithBucket : public ::testing::Test {
 protected:
  WithBucket() { store_options().part_size_mb = 5; }

  [[nodiscard]] ObjectUrl url(const std::string& key = "") const {
    return {"s3", bucket_.name(), key};
  }

  [[nodiscard]] fs::path file(const std::string& name, const std::string& bytes) const {
    write_file(folder_ / name, bytes, Durability::kProcess);
    return folder_ / name;
  }

  /// As another program would, with these headers only.
  void put_foreign(const std::string& key, const std::string& bytes,
                   const std::map<std::string, std::string>& headers = {}) const {
    s3::Request request{{"PUT", headers}, key};
    request.set_body(bytes);
    s3::Client(url(), store_options()).send(request, {});
  }

  [[nodiscard]] std::int64_t count(const std::string& method, const std::string& part) const {
    return std::ranges::count_if(bucket_.requests(), [&](const ProxiedRequest& request) {
      return request.method == method && request.target.find(part) != std::string::npos;
    });
  }

  TemporaryFolder folder_;
  CapturedLog log_;
  TestBucket bucket_;
};

}  // namespace sinew::test
