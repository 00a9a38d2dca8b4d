#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "support/support.h"

namespace sinew::test {

/// Sets environment variables, and puts them back when it ends.
class ScopedVariables {
 public:
  ScopedVariables() = default;
  ~ScopedVariables();
  ScopedVariables(const ScopedVariables&) = delete;
  ScopedVariables& operator=(const ScopedVariables&) = delete;

  /// An empty value unsets it.
  void set(const std::string& name, const std::string& value);

 private:
  std::map<std::string, std::string> earlier_;
};

struct MockRequest {
  std::string target;
  /// By lower-case name.
  std::map<std::string, std::string> headers;

  [[nodiscard]] bool asks_for(std::string_view part) const {
    return target.find(part) != std::string::npos;
  }
};

struct MockReply {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;
  /// Hangs up after this much of the body.
  std::size_t cut_at = std::string::npos;
};

/// An HTTP server on loopback that answers one request at a time.
class MockServer {
 public:
  using Handler = std::function<MockReply(const MockRequest&)>;
  explicit MockServer(Handler handler);
  ~MockServer();
  MockServer(const MockServer&) = delete;
  MockServer& operator=(const MockServer&) = delete;

  [[nodiscard]] const std::string& url() const { return url_; }
  /// The requests so far whose target holds `part`.
  [[nodiscard]] std::vector<MockRequest> requests(std::string_view part = "") const;

 private:
  void answer(int connection);

  Handler handler_;
  int listener_;
  std::string url_;
  mutable std::mutex mutex_;
  std::vector<MockRequest> requests_;
  std::thread thread_;
};

/// A Hub of one repository, of any name. While it lives the environment points at it, and at an
/// empty cache. Listings come in pages of three, and files of 1000 bytes or more count as large.
class MockHub {
 public:
  using Files = std::map<std::string, std::string>;

  MockHub();

  /// Points a branch or a tag at a new commit of these files, and returns that.
  std::string publish(const Files& files, const std::string& revision = "main");
  static Files files_of(const fs::path& folder);
  /// Moves the cache, so that what follows finds it as a new process would.
  void restart();

  [[nodiscard]] fs::path home() const { return folder_ / std::to_string(restarts_); }
  [[nodiscard]] const MockServer& server() const { return server_; }
  [[nodiscard]] MockReply usual_reply(const MockRequest& request) const;

  ScopedVariables variables;
  /// May alter each reply.
  std::function<void(const MockRequest&, MockReply&)> tamper;

 private:
  [[nodiscard]] MockReply page(const MockRequest& request, const Files& files) const;

  TemporaryFolder folder_;
  int restarts_ = 0;
  std::map<std::string, Files> commits_;
  std::map<std::string, std::string> revisions_;
  MockServer server_;
};

}  // namespace sinew::test
