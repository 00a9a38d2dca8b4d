#include "serve/service.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "formats/msgpack.h"
#include "policies/greeting.h"

namespace sinew {
namespace {

/// Past so many different ones, clients' mistakes go only to the debug log.
constexpr std::size_t kMostLoggedLines = 200;

/// Those that any web page can post without the browser asking the server first.
bool is_form_type(std::string_view media_type) {
  const std::string type = lower_case(trim(media_type.substr(0, media_type.find(';'))));
  return type == "text/plain" || type == "multipart/form-data" ||
         type == "application/x-www-form-urlencoded";
}

/// The refusal of a request that is neither a WebSocket's nor a proper `POST /act`.
std::optional<Response> path_refusal(const RequestHead& head, std::string_view path) {
  if (head.asks_for_websocket) return std::nullopt;
  if (path != "/act") {
    return Response{
        HttpStatus::kNotFound,
        "This server has openpi's WebSocket, POST /act, GET /healthz and GET /metrics."};
  }
  if (head.method != "POST") return Response{HttpStatus::kWrongMethod, "/act takes only POST."};
  if (is_form_type(head.media_type)) {
    return Response{HttpStatus::kWrongMediaType, "/act takes Content-Type: application/json."};
  }
  return std::nullopt;
}

}  // namespace

Service::Service(ServerOptions options, std::string address, const PolicySpec& spec,
                 ServerThreads threads)
    : options_(std::move(options)),
      address_(std::move(address)),
      spec_(&spec),
      threads_(std::move(threads)),
      greeting_(pack_message({.values = greeting_of(spec)})) {}

std::optional<Response> Service::route(const RequestHead& head, bool has_seat) {
  const std::string_view path = head.target.substr(0, head.target.find('?'));
  const bool is_get = head.method == "GET";
  if (is_get && path == "/healthz") return Response{.body = "OK\n", .media_type = "text/plain"};
  std::optional<Response> refusal = access_refusal(options_, address_, head.access);
  if (!refusal && is_get && path == "/metrics") {
    return Response{.body = metrics_.text({.policy_type = spec_->type,
                                           .connections = open_sessions_,
                                           .queue_length = scheduler_.length()}),
                    .media_type = "text/plain; version=0.0.4"};
  }
  if (!refusal) refusal = path_refusal(head, path);
  if (!refusal && !has_seat && open_sessions_ >= options_.max_connections) {
    refusal = {HttpStatus::kUnavailable,
               fmt::format("The server has {} clients already. Close one, or raise "
                           "--max_connections.",
                           options_.max_connections)};
  }
  if (!refusal) return std::nullopt;
  return accounted(head.asks_for_websocket ? "websocket"
                   : path == "/act"        ? "act"
                                           : "other",
                   std::move(*refusal));
}

Response Service::accounted(std::string_view endpoint, Response response) {
  metrics_.count_request(endpoint, response.status);
  if (response.status == HttpStatus::kOk) return response;
  // The message may quote the request, and a WebSocket's text must be valid UTF-8.
  response.body = Json::parse(dump_json(response.body)).get<std::string>();
  log_once(log::Level::kWarning, "Refused a request: " + response.body);
  return response;
}

Response Service::too_large() const {
  return {HttpStatus::kTooLarge,
          fmt::format("The request is larger than {} MB. Scale its pictures down, or raise "
                      "--max_request_mb.",
                      options_.max_request_mb)};
}

Response Service::stopping() {
  return {HttpStatus::kUnavailable, "The server is stopping. Ask again once it is back."};
}

void Service::log_once(log::Level level, std::string_view line) {
  constexpr std::size_t kLongestLine = 1000;
  std::string plain(line.substr(0, kLongestLine));
  std::ranges::replace_if(plain, [](unsigned char c) { return c < ' '; }, ' ');
  const bool is_new = logged_.size() < kMostLoggedLines && logged_.insert(plain).second;
  log::write(is_new ? level : log::Level::kDebug, plain);
}

Session Service::open_session() {
  ++open_sessions_;
  return Session(*spec_, {.default_prompt = options_.default_prompt,
                          .seed = options_.seed,
                          .number = sessions_++,
                          .unnorm_keys = options_.unnorm_keys});
}

}  // namespace sinew
