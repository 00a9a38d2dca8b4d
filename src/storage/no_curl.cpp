#include "base/error.h"
#include "storage/checksum.h"
#include "storage/http.h"
#include "storage/websocket.h"

namespace sinew {
namespace {

[[noreturn]] void fail_without_curl() {
  fail(
      "This build cannot download: it was configured with -DSINEW_WITH_CURL=OFF. Build with that "
      "option on, or fill the cache with `hf download`.");
}

}  // namespace

// NOLINTBEGIN(readability-convert-member-functions-to-static)
HttpResponse HttpClient::get(const HttpRequest&) { fail_without_curl(); }
HttpResponse HttpClient::send(const HttpRequest&, const HttpMessage&) { fail_without_curl(); }
std::string url_origin(const std::string&) { fail_without_curl(); }
std::string resolve_url(const std::string&, const std::string&) { fail_without_curl(); }

WebSocket::WebSocket(const std::string&, const std::string&) {
  fail("This build cannot reach a server. Configure it with -DSINEW_WITH_CURL=ON.");
}
void WebSocket::send(std::string) { fail_without_curl(); }  // NOLINT(performance-*)
std::optional<WebSocket::Event> WebSocket::receive(std::chrono::milliseconds) {
  fail_without_curl();
}

Checksum::Checksum(Kind) { fail_without_curl(); }
void Checksum::add(std::string_view) { fail_without_curl(); }
std::string Checksum::finish() { fail_without_curl(); }
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace sinew
