#pragma once

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/speedups.h"

namespace sinew::test {

/// A path under tests/fixtures.
fs::path fixture(const fs::path& relative);

/// A public dataset under $SINEW_SAMPLES, or under shared/samples beside the checkout. A test must
/// skip, and say so, where it does not exist.
fs::path sample(const fs::path& relative);

/// A new folder that is removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& relative) const { return path_ / relative; }

 private:
  fs::path path_;
};

/// Collects the log while it lives.
class CapturedLog {
 public:
  CapturedLog();
  ~CapturedLog();
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;

  std::vector<std::string> warnings;
  std::vector<std::string> infos;
};

/// Selects speed-ups while it lives, and all of them afterwards.
class ScopedSpeedups {
 public:
  explicit ScopedSpeedups(const SpeedupOptions& choice) { select_speedups(choice); }
  ~ScopedSpeedups() { select_speedups({}); }
  ScopedSpeedups(const ScopedSpeedups&) = delete;
  ScopedSpeedups& operator=(const ScopedSpeedups&) = delete;
};

::testing::AssertionResult contains(std::string_view text,
                                    std::initializer_list<std::string_view> parts);

/// Whether `action` throws a sinew::Error whose message holds every one of `parts`.
::testing::AssertionResult fails_with(const std::function<void()>& action,
                                      std::initializer_list<std::string_view> parts);

/// Whether the shapes are equal and |actual - expected| <= absolute + relative |expected|.
::testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected,
                                 double absolute, double relative = 0);

}  // namespace sinew::test
