#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/progress.h"
#include "storage/s3/credentials.h"
#include "storage/s3/diagnosis.h"

namespace sinew::s3 {

constexpr const char* kSha256OfNothing =
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
constexpr const char* kDigestHeader = "x-amz-meta-sinew-sha256";

struct Request {
  HttpMessage message;
  std::string key;
  std::map<std::string, std::string> query;
  std::string body_sha256 = kSha256OfNothing;
  /// Takes a successful answer's body, in place of the response.
  std::function<void(const HttpResponse&, std::string_view)> receive;

  void set_body(std::string_view text);
};

/// Signs a bucket's requests and sends them over a pool of connections. Thread-safe.
class Client {
 public:
  Client(const ObjectUrl& url, const StoreOptions& options);
  /// For the same bucket with the same credentials, reached in another way.
  Client(const Client& other, Endpoint endpoint, StoreOptions options);

  /// A successful response, or a StoreError. Renews credentials and follows the bucket's region.
  HttpResponse send_once(const Request& request, const std::stop_token& stop);
  /// Calls `attempt` again, ever more slowly, while the server or the credentials may come back.
  void persist(const std::stop_token& stop, const std::function<void()>& attempt);
  HttpResponse send(const Request& request, const std::stop_token& stop);
  /// Calls `attempt` a few times while it finds bytes damaged or changed. Its argument reports no
  /// byte as done twice.
  void repeat_if_spoilt(const Transfer& transfer,
                        const std::function<void(const Transfer&)>& attempt) const;
  /// As `ObjectStore::for_each`.
  void for_each(std::size_t count, const std::stop_token& stop,
                const std::function<void(std::size_t, const std::stop_token&)>& work);

  /// Throws "Cannot VERB URL: ...".
  [[noreturn]] void raise(std::string_view verb, const std::string& key,
                          const Diagnosis& diagnosis) const;

  [[nodiscard]] const StoreOptions& options() const { return options_; }
  [[nodiscard]] Endpoint endpoint() const;
  [[nodiscard]] Keys keys() const { return credentials_->current(); }

 private:
  HttpResponse exchange(const Request& request, const Endpoint& endpoint, const Keys& keys,
                        const std::stop_token& stop);
  bool adopt_region(const std::string& region);
  bool take_spare_thread();

  ObjectUrl bucket_;
  StoreOptions options_;
  mutable std::mutex mutex_;
  Endpoint endpoint_;
  std::shared_ptr<Credentials> credentials_;
  std::condition_variable_any connection_returned_;
  std::vector<HttpClient> idle_connections_;
  std::atomic<int> spare_threads_;
  Stopwatch clock_;
  std::atomic<double> next_warning_s_ = 0;
};

[[noreturn]] void fail_as_cancelled();

/// What the headers of an answer to HEAD or GET say of the object.
ObjectInfo describe_object(const std::string& key, const HttpResponse& response);
std::string without_quotes(const std::string& etag);

}  // namespace sinew::s3
