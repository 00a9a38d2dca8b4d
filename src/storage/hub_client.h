#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "storage/http.h"
#include "storage/hub_repository.h"

namespace sinew::hub {

/// Ctrl-C, which unlike other errors is no reason to turn to the cache.
class Interrupted : public Error {
 public:
  Interrupted() : Error("Interrupted. The same command goes on where the download stopped.") {}
};

/// Whether HF_HUB_OFFLINE forbids the network.
bool is_offline();

/// Asks the Hub at HF_ENDPOINT about one repository. One thread at a time may use it.
class Client {
 public:
  /// `retries` limits how often a request that failed for a passing reason is repeated.
  Client(Repository repository, std::int64_t retries);

  /// SINEW_HUB_RETRIES, or 5.
  static std::int64_t usual_retries();

  /// The commit that the repository's revision names now.
  std::string commit();
  Listing listing(const std::string& commit);
  std::vector<std::string> revisions();

  /// One attempt at a file. `transfer` gives the range and the callbacks.
  HttpResponse get_file(const std::string& commit, const std::string& path, HttpRequest transfer);
  /// Waits until it is time for another attempt, after `failures` in a row, or fails with the
  /// cause and the remedy. `task` is such as "download config.json of"; `poll` may throw.
  void wait_or_fail(const HttpResponse& response, std::int64_t failures, std::string_view task,
                    const std::function<void()>& poll) const;

  /// The endpoint, without any credentials.
  [[nodiscard]] const std::string& origin() const { return origin_; }

 private:
  [[nodiscard]] std::string api_url(std::string_view route) const;
  HttpResponse get(HttpRequest request);
  HttpResponse get_with_retries(const std::string& url, std::string_view task);
  [[nodiscard]] std::string cause(const HttpResponse& response) const;
  [[nodiscard]] std::string remedy(const HttpResponse& response) const;
  [[noreturn]] void fail_on_answer(std::string_view problem) const;

  Repository repository_;
  std::int64_t retries_;
  std::string endpoint_;
  std::string origin_;
  std::string token_;
  std::string token_source_;
  HttpClient http_;
};

}  // namespace sinew::hub
