#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "storage/object_store.h"
#include "support/fault_proxy.h"

namespace sinew::test {

/// A new, empty bucket on a real S3 server, behind a proxy that can misbehave. Both are on
/// loopback. The server starts with a process's first bucket and ends with the process. While
/// this lives, the process's variables and `store_options()` lead to it, and so do its children's.
class TestBucket {
 public:
  TestBucket();
  ~TestBucket();
  TestBucket(const TestBucket&) = delete;
  TestBucket& operator=(const TestBucket&) = delete;

  [[nodiscard]] const std::string& name() const;
  /// "s3://NAME/KEY".
  [[nodiscard]] std::string url(const std::string& key = "") const;
  /// The proxy's: "http://127.0.0.1:PORT".
  [[nodiscard]] std::string endpoint() const;
  /// The same by a name under which the server takes virtual-host addressing too, as OBS does.
  [[nodiscard]] std::string named_endpoint() const;
  /// Goes to the server directly, so it meets no fault and is not among `requests`.
  [[nodiscard]] const ObjectStore& store() const;
  /// All the keys that start with `prefix`, in order.
  [[nodiscard]] std::vector<std::string> keys(const std::string& prefix = "") const;

  /// `choose` is called for each request, one at a time, on the proxy's threads. Empty: no faults.
  void set_faults(std::function<Fault(const ProxiedRequest&)> choose);
  /// While the server is away, connections are refused, and those that were open are cut.
  void set_away(bool away);
  /// What has reached the proxy so far, in order.
  [[nodiscard]] std::vector<ProxiedRequest> requests() const;

  static constexpr const char* kAccessKey = "sinew-test-access";
  static constexpr const char* kSecretKey = "sinew-test-secret-4f9c2b7e";

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sinew::test
