#include "storage/object_store.h"
#include "storage/s3/client.h"
#include "storage/s3/digest.h"
#include "storage/s3/partial_file.h"

namespace sinew {
namespace {

/// libcurl hands over 16 kB at a time, and the writers of one file take turns.
constexpr std::size_t kWriteBytes = std::size_t{240} << 10U;

[[noreturn]] void fail_as_damaged(const s3::Client& client, const std::string& key) {
  client.raise(
      "read", key,
      {StoreFault::kDamaged,
       "the bytes that arrive do not match its checksum. If that lasts, upload it again."});
}

/// For an object that has no digest of ours.
bool matches_etag(const fs::path& file, const HttpResponse& response, const std::stop_token& stop) {
  const std::string md5 = s3::md5_in_etag(response);
  if (md5.empty()) return true;
  const FileReader reader(file);
  return s3::hash_range(reader, 0, reader.size(), Checksum::Kind::kMd5, stop) == md5;
}

/// In one request, whose answer tells what to check. Nothing if the object proves to have parts.
std::optional<ObjectInfo> get_whole(s3::Client& client, const std::string& key,
                                    const fs::path& file, const Transfer& transfer) {
  std::optional<ObjectInfo> object;
  client.persist(transfer.stop, [&] {
    AtomicFile output(file);
    Checksum hash(Checksum::Kind::kSha256);
    std::int64_t received = 0;
    s3::Request request{{"GET"}, key};
    request.receive = [&](const HttpResponse& response, std::string_view bytes) {
      output.write(bytes);
      received += std::ssize(bytes);
      if (response.headers.contains(s3::kDigestHeader)) hash.add(bytes);
    };
    const HttpResponse response = client.send_once(request, transfer.stop);
    ObjectInfo found = s3::describe_object(key, response);
    found.size = received;
    if (s3::Parts::of_digest(found).count() > 1) return;
    if (found.sha256.empty() ? !matches_etag(output.temporary_path(), response, transfer.stop)
                             : hash.finish() != found.sha256) {
      fail_as_damaged(client, key);
    }
    output.commit(Durability::kProcess);
    transfer.advance(received);
    object = std::move(found);
  });
  return object;
}

/// Returns the part's QuickHash.
std::string get_part(s3::Client& client, const ObjectInfo& object, std::int64_t start,
                     std::int64_t size, const s3::PartialFile& output,
                     const std::stop_token& stop) {
  s3::QuickHash hash;
  std::int64_t received = 0;
  std::string unwritten;
  const auto write = [&] {
    output.write(start + received - std::ssize(unwritten), unwritten);
    unwritten.clear();
  };
  client.persist(stop, [&] {
    // A try goes on from where the last one was cut.
    if (received == size) return;
    const std::int64_t first = start + received;
    const std::string wanted = fmt::format("{}-{}", first, start + size - 1);
    s3::Request request{{"GET", {{"range", "bytes=" + wanted}}}, object.key};
    if (!object.etag.empty()) request.message.headers["if-match"] = '"' + object.etag + '"';
    request.receive = [&](const HttpResponse& response, std::string_view bytes) {
      if (!response.header("content-range").starts_with("bytes " + wanted) ||
          received + std::ssize(bytes) > size) {
        client.raise("read", object.key, {.text = "the server does not send the range asked for."});
      }
      hash.add(bytes);
      unwritten += bytes;
      received += std::ssize(bytes);
      if (unwritten.size() >= kWriteBytes) write();
    };
    const HttpResponse response = client.send_once(request, stop);
    if (s3::without_quotes(response.header("etag")) != object.etag) {
      client.raise("read", object.key, {StoreFault::kChanged, "it was replaced meanwhile."});
    }
  });
  if (received != size) fail_as_damaged(client, object.key);
  write();
  return hash.finish();
}

ObjectInfo get_in_parts(s3::Client& client, const std::string& key, const fs::path& file,
                        const Transfer& transfer) {
  const HttpResponse response = client.send({{"HEAD"}, key}, transfer.stop);
  ObjectInfo object = s3::describe_object(key, response);
  const s3::Parts parts = object.sha256.empty() ? s3::Parts::chosen(object.size, client.options())
                                                : s3::Parts::of_digest(object);
  s3::PartialFile output(file, object.etag, parts, transfer.stop);
  std::vector<std::string> hashes(parts.count());
  client.for_each(hashes.size(), transfer.stop, [&](std::size_t i, const std::stop_token& stop) {
    hashes[i] = output.earlier_hash(i, stop);
    if (hashes[i].empty()) {
      hashes[i] = get_part(client, object, parts.offset(i), parts.size(i), output, stop);
      output.note_finished(i, hashes[i]);
    }
    transfer.advance(parts.size(i));
  });
  const std::string expected = response.header(s3::kQuickHashHeader);
  if (expected.empty() ? !matches_etag(output.path(), response, transfer.stop)
                       : s3::QuickHash::of_parts(hashes) != expected) {
    output.discard();
    fail_as_damaged(client, key);
  }
  output.commit();
  return object;
}

}  // namespace

ObjectInfo ObjectStore::get_file(const std::string& key, const fs::path& file,
                                 const Transfer& transfer) const {
  return get_file(s3::describe_object(key, client_->send({{"HEAD"}, key}, transfer.stop)), file,
                  transfer);
}

ObjectInfo ObjectStore::get_file(const ObjectInfo& object, const fs::path& file,
                                 const Transfer& transfer) const {
  ObjectInfo got;
  client_->repeat_if_spoilt(transfer, [&](const Transfer& once) {
    const std::optional<ObjectInfo> whole = object.size <= s3::kSmallestPart
                                                ? get_whole(*client_, object.key, file, once)
                                                : std::nullopt;
    got = whole ? *whole : get_in_parts(*client_, object.key, file, once);
  });
  return got;
}

}  // namespace sinew
