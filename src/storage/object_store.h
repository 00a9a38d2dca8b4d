#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "storage/object_url.h"

namespace sinew {

class Options;
namespace s3 {
class Client;
}

/// How buckets are reached. What is left empty comes from the environment or the AWS profile.
struct StoreOptions {
  std::string endpoint;
  std::string region;
  /// "auto", "virtual" (BUCKET.HOST/KEY) or "path" (HOST/BUCKET/KEY).
  std::string addressing = "auto";
  std::string profile;
  fs::path ca_bundle;
  std::optional<bool> verify_ssl;
  /// Requests under way at once.
  int connections = 16;
  /// Larger files travel in parts of this many MiB.
  int part_size_mb = 16;
  /// How long a request is tried again after transient failures. 0: it is tried once.
  double retry_s = 120;
  /// How long connecting, or a silence, may last.
  int timeout_s = 20;
  /// Where fetched objects are kept. Empty: sinew/buckets in the user's cache folder.
  fs::path cache_dir;

  void describe(Options& options);
};

/// This process's, which a command binds to `--remote.*` before it touches any bucket.
StoreOptions& store_options();

enum class StoreFault : std::uint8_t {
  kUnreachable,  // No answer, or a connection that broke or stalled. Transient.
  kBusy,         // 5xx or throttling. Transient.
  kDamaged,      // The bytes that arrived are not those that were sent. Transient.
  kChanged,      // The file or the object changed while it was read. Transient.
  kExpired,      // The credentials have expired, and no newer ones were found. Transient.
  kCredentials,  // None, or wrong ones.
  kNoBucket,
  kNoObject,
  kClockSkew,
  kAddressing,
  kRegion,
  kDenied,
  kCertificate,
  kCancelled,
  kOther,
};

/// A bucket's failure. The message names the URL, the cause and the remedy, and holds no secret.
/// Trouble with a local file is a plain Error.
class StoreError : public Error {
 public:
  StoreError(StoreFault fault, const std::string& message) : Error(message), fault_(fault) {}

  [[nodiscard]] StoreFault fault() const { return fault_; }
  /// Whether the same call may succeed later with nothing changed on the user's side.
  [[nodiscard]] bool transient() const { return fault_ <= StoreFault::kExpired; }

 private:
  StoreFault fault_;
};

struct ObjectInfo {
  /// From the bucket's top.
  std::string key;
  std::int64_t size = 0;
  /// Changes whenever the bytes do. It is not a hash that can be computed here.
  std::string etag;
  /// Seconds since 1970, by the server's clock.
  std::int64_t modified_s = 0;
  /// As `file_sha256` gives it. Empty in a listing, and for an object that Sinew did not write.
  std::string sha256;
};

/// A caller's hold on one call.
struct Transfer {
  /// Ends the call with kCancelled within about a second, in a pause between tries too.
  std::stop_token stop;
  /// Told of bytes as they are done, from any thread.
  std::function<void(std::int64_t)> advance;
};

enum class StoreAccess : std::uint8_t { kRead, kWrite };

/// One bucket, through the S3 protocol. Keys count from the bucket's top. Thread-safe. Every call
/// retries transient failures for `retry_s`, and then throws a StoreError. Files are streamed, so
/// memory does not depend on their size.
class ObjectStore {
 public:
  /// The bucket of `url`. Sends nothing yet.
  explicit ObjectStore(const ObjectUrl& url, const StoreOptions& options = store_options());

  /// Every object whose key starts with `prefix`, sorted by key, however many pages that takes.
  [[nodiscard]] std::vector<ObjectInfo> list(const std::string& prefix,
                                             const Transfer& transfer = {}) const;
  /// Nothing if there is no such object.
  [[nodiscard]] std::optional<ObjectInfo> head(const std::string& key,
                                               const Transfer& transfer = {}) const;
  /// An object of at most 64 MB, or nothing if there is none.
  [[nodiscard]] std::optional<std::string> get_text(const std::string& key,
                                                    const Transfer& transfer = {}) const;
  /// Replaces `file` in one step once all of it is verified, creating its folder. A large download
  /// that was broken off goes on from its finished parts, which lie beside `file` until then.
  ObjectInfo get_file(const std::string& key, const fs::path& file,
                      const Transfer& transfer = {}) const;
  /// The same with one request less, for an object from `list` or `head`.
  ObjectInfo get_file(const ObjectInfo& object, const fs::path& file,
                      const Transfer& transfer = {}) const;

  ObjectInfo put_text(const std::string& key, std::string_view text,
                      const Transfer& transfer = {}) const;
  /// Sends the bytes that the file has when it is opened: it may grow, or be renamed or removed,
  /// meanwhile. The object appears whole or not at all, and a failed upload's parts are discarded.
  ObjectInfo put_file(const std::string& key, const fs::path& file,
                      const Transfer& transfer = {}) const;
  /// It is no error if there is no such object.
  void remove(const std::string& key, const Transfer& transfer = {}) const;
  /// Discards the parts that a killed process left of uploads to exactly this key, if it may.
  void abort_uploads(const std::string& key, const Transfer& transfer = {}) const;
  /// Whether `file` is known to have the bytes of this object from `list` or `head`. That cannot be
  /// known of one which another program uploaded in parts or encrypted.
  [[nodiscard]] bool is_same(const ObjectInfo& object, const fs::path& file,
                             const Transfer& transfer = {}) const;

  /// Calls `work` with 0 to `count` - 1, on as many threads as there are connections to spare. The
  /// first failure stops the other calls through their token, and is thrown.
  void for_each(std::size_t count, const std::stop_token& stop,
                const std::function<void(std::size_t, const std::stop_token&)>& work) const;

  /// Throws, within seconds, a StoreError that says why the folder `prefix` cannot be used. It is
  /// listed, and for kWrite a probe is written in it, read back and deleted.
  void check(const std::string& prefix, StoreAccess access) const;
  /// For logs and reports: the endpoint, region, addressing and the credentials' source.
  [[nodiscard]] std::string summary() const;
  /// The same for every store that leads to this bucket, and for no other.
  [[nodiscard]] std::string identity() const;

 private:
  std::shared_ptr<s3::Client> client_;
};

/// What `put_file` would record: the file's SHA-256 in hexadecimal, or for a file of several parts
/// "HASH/PART_BYTES", with the SHA-256 of the parts' hashes, so that parts are checked in parallel.
std::string file_sha256(const fs::path& file, const StoreOptions& options = store_options());

}  // namespace sinew
