#include <algorithm>
#include <cstdlib>
#include <random>

#include "storage/object_store.h"
#include "storage/s3/client.h"
#include "storage/s3/digest.h"

namespace sinew {
namespace {

constexpr std::size_t kMostListedObjects = 20'000'000;
constexpr double kCheckRetryS = 3;
constexpr int kCheckTimeoutS = 4;

/// Appends a page of the listing, and returns the next one's token, or "" after the last.
std::string list_page(s3::Client& client, const s3::Request& request, const std::stop_token& stop,
                      std::vector<ObjectInfo>& objects) {
  const s3::XmlElement page = s3::parse_xml(client.send(request, stop).body);
  const std::string& prefix = request.query.at("prefix");
  // A server that overlooks the bucket in the host's name lists the buckets.
  if (page.name == "ListAllMyBucketsResult") {
    client.raise("list", prefix, s3::wrong_addressing(client.endpoint()));
  }
  const bool is_cut = page["IsTruncated"] == "true";
  if (page.name != "ListBucketResult" || (is_cut && page["NextContinuationToken"].empty())) {
    client.raise("list", prefix,
                 {.text = fmt::format("{} does not answer as S3 does. Check --remote.endpoint.",
                                      client.endpoint().origin())});
  }
  const bool is_encoded = page["EncodingType"] == "url";
  for (const s3::XmlElement& entry : page.children) {
    if (entry.name != "Contents") continue;
    ObjectInfo object{.key = is_encoded ? s3::percent_decode(entry["Key"]) : entry["Key"],
                      .size = std::strtoll(entry["Size"].c_str(), nullptr, 10),
                      .etag = s3::without_quotes(entry["ETag"]),
                      .modified_s = s3::parse_time(entry["LastModified"], s3::kListingTime)};
    if (!object.key.starts_with(prefix) || object.size < 0) {
      client.raise(
          "list", prefix,
          {.text = fmt::format("the server lists {:?}, which cannot be there.", object.key)});
    }
    objects.push_back(std::move(object));
  }
  return is_cut ? page["NextContinuationToken"] : "";
}

s3::Request listing_of(const std::string& prefix) {
  return {.message = {"GET"},
          .query = {{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", prefix}}};
}

std::optional<HttpResponse> send_unless_missing(s3::Client& client, const s3::Request& request,
                                                const std::stop_token& stop) {
  try {
    return client.send(request, stop);
  } catch (const StoreError& error) {
    if (error.fault() != StoreFault::kNoObject) throw;
    return std::nullopt;
  }
}

/// Whether the other addressing style might cure it.
bool may_be_addressing(StoreFault fault, const s3::Endpoint& endpoint) {
  if (fault == StoreFault::kUnreachable || fault == StoreFault::kCertificate) {
    return endpoint.is_virtual;
  }
  return endpoint.can_be_virtual() &&
         (fault == StoreFault::kNoBucket || fault == StoreFault::kNoObject ||
          fault == StoreFault::kDenied || fault == StoreFault::kOther);
}

}  // namespace

ObjectStore::ObjectStore(const ObjectUrl& url, const StoreOptions& options)
    : client_(std::make_shared<s3::Client>(url, options)) {}

std::vector<ObjectInfo> ObjectStore::list(const std::string& prefix,
                                          const Transfer& transfer) const {
  std::vector<ObjectInfo> objects;
  s3::Request request = listing_of(prefix);
  while (true) {
    const std::string token = list_page(*client_, request, transfer.stop, objects);
    if (token.empty()) break;
    if (std::exchange(request.query["continuation-token"], token) == token ||
        objects.size() > kMostListedObjects) {
      client_->raise("list", prefix, {.text = "the listing does not end. Name a smaller folder."});
    }
  }
  std::ranges::sort(objects, {}, &ObjectInfo::key);
  return objects;
}

std::optional<ObjectInfo> ObjectStore::head(const std::string& key,
                                            const Transfer& transfer) const {
  const auto response = send_unless_missing(*client_, {{"HEAD"}, key}, transfer.stop);
  if (!response) return std::nullopt;
  return s3::describe_object(key, *response);
}

std::optional<std::string> ObjectStore::get_text(const std::string& key,
                                                 const Transfer& transfer) const {
  std::optional<std::string> text;
  client_->repeat_if_spoilt(transfer, [&](const Transfer&) {
    std::optional<HttpResponse> response =
        send_unless_missing(*client_, {{"GET"}, key}, transfer.stop);
    if (!response) return;
    const std::string digest = response->header(s3::kDigestHeader);
    Checksum hash(Checksum::Kind::kSha256);
    hash.add(response->body);
    if (!digest.empty() && digest.find('/') == std::string::npos && hash.finish() != digest) {
      client_->raise("read", key, {StoreFault::kDamaged, "its bytes do not match its SHA-256."});
    }
    text = std::move(response->body);
  });
  return text;
}

void ObjectStore::remove(const std::string& key, const Transfer& transfer) const {
  if (key.empty()) fail("An object with no key cannot be deleted: that would be the bucket.");
  send_unless_missing(*client_, {{"DELETE"}, key}, transfer.stop);
}

bool ObjectStore::is_same(const ObjectInfo& object, const fs::path& file,
                          const Transfer& transfer) const {
  std::error_code error;
  if (std::cmp_not_equal(fs::file_size(file, error), object.size)) return false;
  const auto response = send_unless_missing(*client_, {{"HEAD"}, object.key}, transfer.stop);
  if (!response) return false;
  const ObjectInfo present = s3::describe_object(object.key, *response);
  if (present.etag != object.etag || present.size != object.size) return false;
  const FileReader reader(file);
  if (!present.sha256.empty()) {
    const auto parts = s3::Parts::of_digest(present);
    return parts.digest(hash_parts(*client_, reader, parts, transfer.stop).sha256) ==
           present.sha256;
  }
  const std::string md5 = s3::md5_in_etag(*response);
  return !md5.empty() &&
         s3::hash_range(reader, 0, object.size, Checksum::Kind::kMd5, transfer.stop) == md5;
}

void ObjectStore::for_each(
    std::size_t count, const std::stop_token& stop,
    const std::function<void(std::size_t, const std::stop_token&)>& work) const {
  client_->for_each(count, stop, work);
}

void ObjectStore::check(const std::string& prefix, StoreAccess access) const {
  const auto probe = [&](const s3::Endpoint& endpoint, double retry_s) {
    StoreOptions options = client_->options();
    options.retry_s = std::min(options.retry_s, retry_s);
    options.timeout_s = std::min(options.timeout_s, kCheckTimeoutS);
    ObjectStore quick = *this;
    quick.client_ = std::make_shared<s3::Client>(*client_, endpoint, options);
    s3::Request request = listing_of(prefix);
    request.query["max-keys"] = "1";
    std::vector<ObjectInfo> ignored;
    list_page(*quick.client_, request, {}, ignored);
    if (access == StoreAccess::kRead) return;

    const std::string name = fmt::format(".sinew-probe-{:08x}.tmp", std::random_device()());
    const std::string key =
        (prefix.empty() || prefix.ends_with('/') ? prefix : prefix + "/") + name;
    quick.put_text(key, name);
    const std::optional<std::string> read_back = quick.get_text(key);
    quick.remove(key);
    if (read_back != name) {
      client_->raise("write", key, {.text = "what was written does not read back."});
    }
  };
  const s3::Endpoint chosen = client_->endpoint();
  try {
    probe(chosen, kCheckRetryS);
  } catch (const StoreError& error) {
    if (!may_be_addressing(error.fault(), chosen)) throw;
    s3::Endpoint other = chosen;
    other.is_virtual = !chosen.is_virtual;
    try {
      probe(other, 0);
    } catch (const StoreError&) {
      throw StoreError(error.fault(), error.what());
    }
    client_->raise("use", prefix, s3::wrong_addressing(chosen));
  }
}

std::string ObjectStore::summary() const {
  const s3::Endpoint endpoint = client_->endpoint();
  const s3::Keys keys = client_->keys();
  return fmt::format("{}, region {}, {} addressing, {}{}", endpoint.origin(), endpoint.region,
                     endpoint.is_virtual ? "virtual-host" : "path",
                     keys.access.empty() ? "no credentials" : "credentials from " + keys.source,
                     endpoint.verifies_certificate ? "" : ", certificates not checked");
}

std::string ObjectStore::identity() const {
  const s3::Endpoint endpoint = client_->endpoint();
  return fmt::format("{}@{}", endpoint.bucket, endpoint.server.empty() ? "aws" : endpoint.server);
}

}  // namespace sinew
