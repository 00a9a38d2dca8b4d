#include "storage/s3/client.h"

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <random>
#include <thread>

#include "base/log.h"
#include "base/secrets.h"
#include "base/text.h"
#include "storage/checksum.h"

namespace sinew::s3 {
namespace {

constexpr double kFirstPauseS = 0.05;
constexpr double kLongestPauseS = 5;
constexpr double kQuietFailureS = 10;
constexpr double kWarningIntervalS = 30;
constexpr int kTriesIfSpoilt = 3;
/// One for new credentials and one for the region.
constexpr int kMostCorrections = 2;

std::string target_of(const Request& request, const Endpoint& endpoint) {
  std::string target = endpoint.path(request.key);
  char separator = '?';
  for (const auto& [name, value] : request.query) {
    target += fmt::format("{}{}={}", std::exchange(separator, '&'), name, percent_encode(value));
  }
  return target;
}

std::string_view verb_of(const Request& request) {
  const std::string& method = request.message.method;
  if (method == "GET" || method == "HEAD") return request.key.empty() ? "list" : "read";
  return method == "DELETE" ? "delete" : "write";
}

/// The end of a multipart upload can fail after it has answered 200.
bool has_failed(const Request& request, const HttpResponse& response) {
  return !response.ok() ||
         (request.message.method == "POST" && parse_xml(response.body).name == "Error");
}

/// For between half of `seconds` and all, so that those who failed together do not return together.
void pause(double seconds, const std::stop_token& stop) {
  std::random_device entropy;
  const std::chrono::duration<double> time(
      std::uniform_real_distribution(seconds / 2, seconds)(entropy));
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
}

}  // namespace

void Request::set_body(std::string_view text) {
  Checksum hash(Checksum::Kind::kSha256);
  hash.add(text);
  body_sha256 = hash.finish();
  message.size = std::ssize(text);
  message.read = [body = std::string(text)](std::int64_t offset, std::span<char> bytes) {
    body.copy(bytes.data(), bytes.size(), offset);
  };
}

Client::Client(const ObjectUrl& url, const StoreOptions& options)
    : bucket_{url.scheme, url.bucket},
      options_(options),
      endpoint_(choose_endpoint(url, options, read_profile(options.profile))),
      credentials_(std::make_shared<Credentials>(endpoint_, options.profile)),
      idle_connections_(options.connections),
      spare_threads_(options.connections - 1) {}

Client::Client(const Client& other, Endpoint endpoint, StoreOptions options)
    : bucket_(other.bucket_),
      options_(std::move(options)),
      endpoint_(std::move(endpoint)),
      credentials_(other.credentials_),
      idle_connections_(options_.connections),
      spare_threads_(options_.connections - 1) {}

Endpoint Client::endpoint() const {
  const std::scoped_lock lock(mutex_);
  return endpoint_;
}

HttpResponse Client::exchange(const Request& request, const Endpoint& endpoint, const Keys& keys,
                              const std::stop_token& stop) {
  const std::string target = target_of(request, endpoint);
  HttpRequest sent{.url = fmt::format("{}://{}{}", endpoint.scheme, endpoint.host(), target),
                   .timeout_s = options_.timeout_s,
                   .authorities = endpoint.ca_bundle,
                   .verifies_certificate = endpoint.verifies_certificate};
  sent.poll = [&] {
    if (stop.stop_requested()) fail_as_cancelled();
  };
  if (request.receive) {
    sent.receive = [&](const HttpResponse& response, std::string_view bytes) {
      request.receive(response, bytes);
      return true;
    };
  }

  std::unique_lock lock(mutex_);
  connection_returned_.wait(lock, stop, [&] { return !idle_connections_.empty(); });
  sent.poll();
  const auto give_back = [this](HttpClient* taken) {
    const std::scoped_lock again(mutex_);
    idle_connections_.push_back(std::move(*taken));
    connection_returned_.notify_all();
  };
  HttpClient connection = std::move(idle_connections_.back());
  idle_connections_.pop_back();
  lock.unlock();
  const std::unique_ptr<HttpClient, decltype(give_back)> loan(&connection, give_back);

  // Only now, since a signature ages while the request waits.
  HttpMessage message = request.message;
  message.headers["host"] = endpoint.host();
  if (!keys.access.empty()) sign(message, target, request.body_sha256, keys, endpoint.region);
  return loan->send(sent, message);
}

bool Client::adopt_region(const std::string& region) {
  if (!options_.region.empty()) return false;
  const std::scoped_lock lock(mutex_);
  endpoint_.region = region;
  return true;
}

HttpResponse Client::send_once(const Request& request, const std::stop_token& stop) {
  const auto listed = request.query.find("prefix");
  const std::string& subject = listed == request.query.end() ? request.key : listed->second;
  for (int corrections = 0;; ++corrections) {
    const Endpoint place = endpoint();
    if (place.is_virtual && !place.can_be_virtual()) {
      raise(verb_of(request), subject, wrong_addressing(place));
    }
    const Keys signer = keys();
    HttpResponse response = exchange(request, place, signer, stop);
    if (!has_failed(request, response)) return response;
    // An answer to HEAD has no body to give the reason in.
    if (request.message.method == "HEAD" && (response.status == 400 || response.status == 403)) {
      const Request first_byte{.message = {"GET", {{"range", "bytes=0-0"}}}, .key = request.key};
      HttpResponse explained = exchange(first_byte, place, signer, stop);
      if (!explained.ok()) response = std::move(explained);
    }
    const Diagnosis found = diagnose(response, place, signer);
    const bool blames_keys =
        found.fault == StoreFault::kExpired || found.fault == StoreFault::kCredentials;
    const bool is_corrected = corrections < kMostCorrections &&
                              ((blames_keys && credentials_->replace(signer)) ||
                               (found.fault == StoreFault::kRegion && adopt_region(found.region)));
    if (!is_corrected) raise(verb_of(request), subject, found);
  }
}

void Client::persist(const std::stop_token& stop, const std::function<void()>& attempt) {
  std::optional<Stopwatch> failing;
  double pause_s = kFirstPauseS;
  while (true) {
    try {
      attempt();
      return;
    } catch (const StoreError& error) {
      const StoreFault fault = error.fault();
      if (!error.transient() || fault == StoreFault::kDamaged || fault == StoreFault::kChanged) {
        throw;
      }
      const double failed_s = failing ? failing->seconds() : failing.emplace().seconds();
      if (failed_s >= options_.retry_s) throw;
      if (const double now_s = clock_.seconds();
          failed_s > kQuietFailureS && now_s > next_warning_s_) {
        next_warning_s_ = now_s + kWarningIntervalS;
        log::warn("{} Trying again for {}.", error.what(),
                  format_duration(options_.retry_s - failed_s));
      }
      pause(std::min(pause_s, options_.retry_s - failed_s + kFirstPauseS), stop);
      pause_s = std::min(2 * pause_s, kLongestPauseS);
    }
  }
}

HttpResponse Client::send(const Request& request, const std::stop_token& stop) {
  HttpResponse response;
  persist(stop, [&] { response = send_once(request, stop); });
  return response;
}

void Client::repeat_if_spoilt(const Transfer& transfer,
                              const std::function<void(const Transfer&)>& attempt) const {
  std::mutex mutex;
  std::int64_t reported = 0;
  for (int tries = 1;; ++tries) {
    std::int64_t done = 0;
    const auto advance = [&](std::int64_t bytes) {
      const std::scoped_lock lock(mutex);
      done += bytes;
      if (done > reported && transfer.advance) transfer.advance(done - reported);
      reported = std::max(reported, done);
    };
    try {
      attempt({.stop = transfer.stop, .advance = advance});
      return;
    } catch (const StoreError& error) {
      const bool is_spoilt =
          error.fault() == StoreFault::kDamaged || error.fault() == StoreFault::kChanged;
      if (!is_spoilt || tries == kTriesIfSpoilt || options_.retry_s == 0) throw;
    }
  }
}

bool Client::take_spare_thread() {
  if (spare_threads_-- > 0) return true;
  ++spare_threads_;
  return false;
}

// Calls nest, files outside and their parts inside. Since the caller works too and only borrows
// threads that are spare, that neither waits for itself nor multiplies the threads.
void Client::for_each(std::size_t count, const std::stop_token& stop,
                      const std::function<void(std::size_t, const std::stop_token&)>& work) {
  std::stop_source failed;
  const std::stop_callback forward(stop, [&] { failed.request_stop(); });
  std::exception_ptr first_failure;
  std::atomic<std::size_t> next = 0;
  const auto do_next = [&] {
    const std::size_t index = next++;
    if (index >= count || failed.stop_requested()) return false;
    try {
      work(index, failed.get_token());
    } catch (...) {
      if (failed.request_stop()) first_failure = std::current_exception();
    }
    return true;
  };
  {
    std::vector<std::jthread> helpers;
    for (bool goes_on = true; goes_on; goes_on = do_next()) {
      while (helpers.size() + 1 < count && next + 1 < count && take_spare_thread()) {
        helpers.emplace_back([&] {
          while (do_next()) {
          }
          ++spare_threads_;
        });
      }
    }
    // This thread only waits now, so a helper's inner call may have its place.
    ++spare_threads_;
  }
  --spare_threads_;
  if (first_failure) std::rethrow_exception(first_failure);
  if (failed.stop_requested()) fail_as_cancelled();
}

void Client::raise(std::string_view verb, const std::string& key,
                   const Diagnosis& diagnosis) const {
  throw StoreError(diagnosis.fault, redacted(fmt::format("Cannot {} {}: {}", verb,
                                                         (bucket_ / key).text(), diagnosis.text)));
}

void fail_as_cancelled() { throw StoreError(StoreFault::kCancelled, "The transfer was stopped."); }

std::string without_quotes(const std::string& etag) { return replace_all(etag, "\"", ""); }

ObjectInfo describe_object(const std::string& key, const HttpResponse& response) {
  return {.key = key,
          .size = std::strtoll(response.header("content-length").c_str(), nullptr, 10),
          .etag = without_quotes(response.header("etag")),
          .modified_s = parse_time(response.header("last-modified"), kHeaderTime),
          .sha256 = response.header(kDigestHeader)};
}

}  // namespace sinew::s3
