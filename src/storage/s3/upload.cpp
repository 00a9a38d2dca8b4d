#include <ctime>

#include "base/log.h"
#include "storage/object_store.h"
#include "storage/s3/client.h"
#include "storage/s3/digest.h"

namespace sinew {
namespace {

constexpr double kAbortRetryS = 1;
constexpr int kAbortTimeoutS = 2;

/// One try at sending a file. Each part is hashed once, for both its signature and the digest.
class Upload {
 public:
  Upload(s3::Client& client, std::string key, const fs::path& path, const Transfer& transfer)
      : client_(client),
        key_(std::move(key)),
        transfer_(transfer),
        written_at_(last_written(path)),
        file_(path),
        parts_(s3::Parts::chosen(file_.size(), client.options())),
        hashes_(hash_parts(client, file_, parts_, transfer.stop)),
        digest_(parts_.digest(hashes_.sha256)) {}

  ObjectInfo run() {
    const std::string etag = parts_.count() == 1 ? send_whole() : send_in_parts();
    return {key_, parts_.total_bytes, s3::without_quotes(etag), std::time(nullptr), digest_};
  }

 private:
  static fs::file_time_type last_written(const fs::path& path) {
    std::error_code ignored;
    return fs::last_write_time(path, ignored);
  }

  [[nodiscard]] std::map<std::string, std::string> metadata() const {
    return {{s3::kDigestHeader, digest_},
            {s3::kQuickHashHeader, s3::QuickHash::of_parts(hashes_.quick)}};
  }

  /// Returns the ETag.
  std::string send_part(std::size_t part, s3::Request request, const std::stop_token& stop) {
    const std::int64_t start = parts_.offset(part);
    request.body_sha256 = hashes_.sha256[part];
    request.message.size = parts_.size(part);
    request.message.read = [this, start](std::int64_t offset, std::span<char> bytes) {
      s3::read_unless_shrunk(file_, start + offset, bytes);
    };
    // It is the one check of a body that OBS documents.
    if (client_.endpoint().is_obs) {
      request.message.headers["content-md5"] = s3::hex_to_base64(
          s3::hash_range(file_, start, parts_.size(part), Checksum::Kind::kMd5, stop));
    }
    std::string etag = client_.send(request, stop).header("etag");
    transfer_.advance(parts_.size(part));
    return etag;
  }

  /// Not every server compares a body with its signed hash.
  void require_same_bytes() {
    if (last_written(file_.path()) == written_at_) return;
    if (hash_parts(client_, file_, parts_, transfer_.stop).quick == hashes_.quick) return;
    client_.raise(
        "write", key_,
        {StoreFault::kChanged, fmt::format("{} changed while it was sent.", file_.path())});
  }

  std::string send_whole() {
    std::string etag = send_part(0, {{"PUT", metadata()}, key_}, transfer_.stop);
    require_same_bytes();
    return etag;
  }

  std::string send_in_parts() {
    const s3::Request start{{"POST", metadata()}, key_, {{"uploads", ""}}};
    const std::string id = s3::parse_xml(client_.send(start, transfer_.stop).body)["UploadId"];
    if (id.empty()) client_.raise("write", key_, {.text = "the server starts no upload in parts."});
    try {
      std::vector<std::string> entries(parts_.count());
      client_.for_each(entries.size(), transfer_.stop, [&](std::size_t i, const auto& stop) {
        const std::string number = std::to_string(i + 1);
        const std::string etag =
            send_part(i, {{"PUT"}, key_, {{"partNumber", number}, {"uploadId", id}}}, stop);
        entries[i] =
            fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", number, etag);
      });
      require_same_bytes();
      return complete(id, entries);
    } catch (...) {
      abort(id);
      throw;
    }
  }

  std::string complete(const std::string& id, const std::vector<std::string>& entries) {
    s3::Request request{{"POST", {{"content-type", "application/xml"}}}, key_, {{"uploadId", id}}};
    request.set_body(fmt::format("<CompleteMultipartUpload>{}</CompleteMultipartUpload>",
                                 fmt::join(entries, "")));
    try {
      const s3::XmlElement result = s3::parse_xml(client_.send(request, transfer_.stop).body);
      if (!result["ETag"].empty()) return result["ETag"];
    } catch (const StoreError& error) {
      if (error.fault() != StoreFault::kNoObject) throw;
    }
    // If an answer was lost, the upload is unknown to the next try although it has succeeded.
    const HttpResponse present = client_.send({{"HEAD"}, key_}, transfer_.stop);
    if (present.header(s3::kDigestHeader) != digest_) {
      client_.raise("write", key_, {StoreFault::kChanged, "the server has dropped the upload."});
    }
    return present.header("etag");
  }

  /// Briefly, and even after a request to stop.
  void abort(const std::string& id) {
    StoreOptions brief = client_.options();
    brief.retry_s = std::min(brief.retry_s, kAbortRetryS);
    brief.timeout_s = kAbortTimeoutS;
    try {
      s3::Client(client_, client_.endpoint(), brief)
          .send({{"DELETE"}, key_, {{"uploadId", id}}}, {});
    } catch (const StoreError& error) {
      log::debug("The parts of an unfinished upload stay. {}", error.what());
    }
  }

  s3::Client& client_;
  std::string key_;
  const Transfer& transfer_;
  fs::file_time_type written_at_;
  FileReader file_;
  s3::Parts parts_;
  s3::PartHashes hashes_;
  std::string digest_;
};

}  // namespace

ObjectInfo ObjectStore::put_file(const std::string& key, const fs::path& file,
                                 const Transfer& transfer) const {
  ObjectInfo object;
  client_->repeat_if_spoilt(
      transfer, [&](const Transfer& once) { object = Upload(*client_, key, file, once).run(); });
  return object;
}

ObjectInfo ObjectStore::put_text(const std::string& key, std::string_view text,
                                 const Transfer& transfer) const {
  s3::Request request{{"PUT"}, key};
  request.set_body(text);
  request.message.headers[s3::kDigestHeader] = request.body_sha256;
  if (client_->endpoint().is_obs) {
    Checksum md5(Checksum::Kind::kMd5);
    md5.add(text);
    request.message.headers["content-md5"] = s3::hex_to_base64(md5.finish());
  }
  std::string etag;
  client_->repeat_if_spoilt(transfer, [&](const Transfer& once) {
    etag = client_->send(request, once.stop).header("etag");
    once.advance(std::ssize(text));
  });
  return {key, std::ssize(text), s3::without_quotes(etag), std::time(nullptr), request.body_sha256};
}

void ObjectStore::abort_uploads(const std::string& key, const Transfer& transfer) const {
  const s3::Request listing{.message = {"GET"}, .query = {{"uploads", ""}, {"prefix", key}}};
  try {
    const s3::XmlElement found = s3::parse_xml(client_->send(listing, transfer.stop).body);
    for (const s3::XmlElement& upload : found.children) {
      if (upload.name != "Upload" || upload["Key"] != key || upload["UploadId"].empty()) continue;
      client_->send({{"DELETE"}, key, {{"uploadId", upload["UploadId"]}}}, transfer.stop);
    }
  } catch (const StoreError& error) {
    // It takes permissions of its own, which a writer may well lack.
    if (error.transient() || error.fault() == StoreFault::kCancelled) throw;
    log::debug("The parts of earlier uploads stay. {}", error.what());
  }
}

}  // namespace sinew
