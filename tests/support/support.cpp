#include "support/support.h"

#include <ATen/ATen.h>

#include <cerrno>
#include <cstdlib>
#include <optional>

#include "base/error.h"
#include "base/log.h"

namespace sinew::test {
namespace {

/// No test reaches the Hub, or the user's cache and token.
class PrivateHub : public ::testing::Environment {
 public:
  void SetUp() override {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_LEROBOT_HOME", "HF_TOKEN",
                             "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"}) {
      unsetenv(name);
    }
    setenv("HF_HOME", home_.emplace().path().c_str(), 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
  }

 private:
  std::optional<TemporaryFolder> home_;
};

[[maybe_unused]] const auto* const kPrivateHub =
    ::testing::AddGlobalTestEnvironment(new PrivateHub);

}  // namespace

fs::path fixture(const fs::path& relative) {
  return fs::path(SINEW_SOURCE_DIR) / "tests/fixtures" / relative;
}

fs::path sample(const fs::path& relative) {
  const char* folder = std::getenv("SINEW_SAMPLES");
  if (folder != nullptr) return folder / relative;
  return fs::path(SINEW_SOURCE_DIR).parent_path() / "shared/samples" / relative;
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "sinew-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail_to_write(pattern, errno);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code error;
  fs::remove_all(path_, error);
}

CapturedLog::CapturedLog() {
  log::set_sink([this](log::Level level, std::string_view message) {
    (level == log::Level::kInfo ? infos : warnings).emplace_back(message);
  });
}

CapturedLog::~CapturedLog() { log::set_sink({}); }

::testing::AssertionResult contains(std::string_view text,
                                    std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (text.find(part) == std::string_view::npos) {
      return ::testing::AssertionFailure() << "\"" << part << "\" is not in: " << text;
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult fails_with(const std::function<void()>& action,
                                      std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const Error& error) {
    return contains(error.what(), parts);
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

::testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected,
                                 double absolute, double relative) {
  if (!actual.defined()) return ::testing::AssertionFailure() << "the tensor is undefined";
  if (actual.sizes() != expected.sizes()) {
    return ::testing::AssertionFailure()
           << fmt::format("shape {} is not {}", actual.sizes().vec(), expected.sizes().vec());
  }
  const at::Tensor reference = expected.detach().to(at::kDouble);
  const at::Tensor difference = (actual.detach().to(at::kDouble) - reference).abs();
  if (difference.le(absolute + (relative * reference.abs())).all().item<bool>()) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << "differs by up to " << difference.max().item<double>() << " on values up to "
         << reference.abs().max().item<double>();
}

}  // namespace sinew::test
