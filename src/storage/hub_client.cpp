#include "storage/hub_client.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cmath>
#include <set>
#include <thread>
#include <utility>

#include "base/interrupt.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/secrets.h"
#include "base/text.h"
#include "base/variables.h"
#include "storage/hub_cache.h"

namespace sinew::hub {
namespace {

constexpr double kFirstWaitS = 0.5;
constexpr double kLongestBackOffS = 30;
/// The Hub counts requests in windows of five minutes.
constexpr double kLongestAskedWaitS = 330;
constexpr std::int64_t kLongestTimeoutS = 3600;
constexpr std::size_t kMostPages = 10'000;
constexpr std::size_t kLongestToken = 16'384;
constexpr std::size_t kLongestQuote = 200;
constexpr std::int64_t kLargestFile = std::int64_t{1} << 42U;

void stop_if_asked() {
  if (stop_requested()) throw Interrupted();
}

std::int64_t timeout_in(const char* variable, std::int64_t fallback_s) {
  const std::int64_t seconds = count_in_variable(variable, 0);
  return seconds == 0 ? fallback_s : std::min(seconds, kLongestTimeoutS);
}

/// The token, and where it was found.
std::pair<std::string, std::string> find_token() {
  if (variable_is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string source = "HF_TOKEN";
  std::string text = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (trim(text).empty()) {
    source = huggingface_folder("HF_TOKEN_PATH", "token");
    std::error_code error;
    if (fs::exists(source, error)) text = decode_text(read_file(source, kLongestToken));
  }
  const std::string_view token = trim(text);
  if (!std::ranges::all_of(token, [](unsigned char c) { return std::isgraph(c) != 0; })) {
    fail("The token in {} holds spaces or other characters that no token has. Copy it again.",
         source);
  }
  return {std::string(token), source};
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    const bool is_plain = (code < 0x80 && std::isalnum(code) != 0) ||
                          std::string_view("-._~").find(c) != std::string_view::npos ||
                          kept.find(c) != std::string_view::npos;
    encoded += is_plain ? std::string(1, c) : fmt::format("%{:02X}", code);
  }
  return encoded;
}

/// The target of `<URL>; rel="next"` in a Link header, or "".
std::string next_link(std::string_view links) {
  for (std::size_t open = links.find('<'); open != std::string_view::npos;) {
    const std::size_t close = links.find('>', open);
    if (close == std::string_view::npos) break;
    const std::size_t following = links.find('<', close);
    std::string parameters = lower_case(links.substr(close, following - close));
    std::erase_if(parameters, [](char c) { return c == '"' || c == ' '; });
    if (parameters.find(";rel=next") != std::string::npos) {
      return std::string(links.substr(open + 1, close - open - 1));
    }
    open = following;
  }
  return "";
}

bool may_pass(const HttpResponse& response) {
  if (!response.failure.empty()) return !response.failure_is_lasting;
  return response.status == 408 || response.status == 429 || response.status / 100 == 5;
}

/// From Retry-After, or from the Hub's own `RateLimit: "api";r=0;t=SECONDS`.
double asked_wait_s(const HttpResponse& response) {
  std::int64_t seconds = response.retry_after_s;
  const std::string limit = response.header("ratelimit");
  if (const std::size_t at = limit.find("t="); response.status == 429 && at != std::string::npos) {
    std::from_chars(limit.data() + at + 2, limit.data() + limit.size(), seconds);
  }
  return static_cast<double>(seconds);
}

RemoteFile read_entry(const nlohmann::json& entry) {
  const auto text = [](const nlohmann::json& object, const char* key) {
    return object.contains(key) && !object[key].is_null() ? object[key].get<std::string>() : "";
  };
  RemoteFile file{.size = entry.at("size").get<std::int64_t>(),
                  .git_hash = text(entry, "oid"),
                  .xet_hash = text(entry, "xetHash")};
  if (entry.contains("lfs") && !entry["lfs"].is_null()) {
    file.sha256 = entry["lfs"].at("oid").get<std::string>();
    file.size = entry["lfs"].value("size", file.size);
  }
  return file;
}

}  // namespace

bool is_offline() { return variable_is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

Client::Client(Repository repository, std::int64_t retries)
    : repository_(std::move(repository)),
      retries_(retries),
      endpoint_(trim(first_variable({"HF_ENDPOINT"}))) {
  if (endpoint_.empty()) endpoint_ = "https://huggingface.co";
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
  origin_ = url_origin(endpoint_);
  if (origin_.empty()) fail("HF_ENDPOINT is not a URL. It must start with https:// or http://.");
  std::tie(token_, token_source_) = find_token();
  register_secret(token_);
}

std::int64_t Client::usual_retries() { return count_in_variable("SINEW_HUB_RETRIES", 5); }

std::string Client::commit() {
  const std::string url = api_url("revision/" + percent_encoded(repository_.revision, ""));
  const auto answer = nlohmann::json::parse(get_with_retries(url, "find").body, nullptr, false);
  const auto commit = answer.find("sha");
  if (commit == answer.end() || !commit->is_string() ||
      !is_commit_hash(commit->get<std::string>())) {
    fail_on_answer("names no commit");
  }
  return commit->get<std::string>();
}

Listing Client::listing(const std::string& commit) {
  Listing files;
  std::set<std::string> seen;
  for (std::string url = api_url("tree/" + commit + "?recursive=true&expand=false");;) {
    if (!seen.insert(url).second || seen.size() > kMostPages) fail_on_answer("never ends");
    const HttpResponse page = get_with_retries(url, "list");
    const auto entries = nlohmann::json::parse(page.body, nullptr, false);
    if (!entries.is_array()) fail_on_answer("is not a list of files");
    try {
      for (const nlohmann::json& entry : entries) {
        if (entry.at("type") != "file") continue;
        const auto path = entry.at("path").get<std::string>();
        const RemoteFile& file = files[path] = read_entry(entry);
        if (is_plain_path(path) && file.size >= 0 && file.size <= kLargestFile) continue;
        fail(
            "The listing of {} holds {:?} ({} bytes), which cannot be a file of a repository. "
            "Nothing was downloaded. Do not trust it, or the server at {}.",
            repository_.described(), path.substr(0, kLongestQuote), file.size, origin_);
      }
    } catch (const nlohmann::json::exception&) {
      fail_on_answer("is not a list of files");
    }
    const std::string next = next_link(page.header("link"));
    if (next.empty()) return files;
    url = resolve_url(page.url, next);
    if (url_origin(url).empty()) fail_on_answer("links to a next page that is not HTTP");
  }
}

std::vector<std::string> Client::revisions() {
  const std::string body = get_with_retries(api_url("refs"), "list the versions of").body;
  std::vector<std::string> names;
  try {
    const nlohmann::json answer = nlohmann::json::parse(body);
    for (const char* kind : {"branches", "tags"}) {
      for (const auto& entry : answer.at(kind))
        names.push_back(entry.at("name").get<std::string>());
    }
  } catch (const nlohmann::json::exception&) {
    fail_on_answer("is not a list of branches and tags");
  }
  return names;
}

HttpResponse Client::get_file(const std::string& commit, const std::string& path,
                              HttpRequest transfer) {
  transfer.url = fmt::format("{}/{}{}/resolve/{}/{}", endpoint_,
                             repository_.kind == HubKind::kModel ? "" : "datasets/",
                             repository_.name, commit, percent_encoded(path, "/"));
  transfer.timeout_s = timeout_in("HF_HUB_DOWNLOAD_TIMEOUT", 30);
  return get(std::move(transfer));
}

void Client::wait_or_fail(const HttpResponse& response, std::int64_t failures,
                          std::string_view task, const std::function<void()>& poll) const {
  const std::string problem =
      fmt::format("Cannot {} {}: {}.", task, repository_.described(), cause(response));
  const double asked_s = asked_wait_s(response);
  if (!may_pass(response) || failures > retries_ || asked_s > kLongestAskedWaitS) {
    fail("{} {}", problem, remedy(response));
  }
  const double back_off_s =
      failures == 0 ? 0 : std::min(kFirstWaitS * std::exp2(failures - 1), kLongestBackOffS);
  const double wait_s = std::max(asked_s, back_off_s);
  log::warn("{} Trying again in {} s.", problem, wait_s);
  for (const Stopwatch clock; clock.seconds() < wait_s;) {
    poll();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::string Client::api_url(std::string_view route) const {
  return fmt::format("{}/api/{}/{}/{}", endpoint_,
                     repository_.kind == HubKind::kModel ? "models" : "datasets", repository_.name,
                     route);
}

HttpResponse Client::get(HttpRequest request) {
  request.token = token_;
  request.token_origin = origin_;
  return http_.get(request);
}

HttpResponse Client::get_with_retries(const std::string& url, std::string_view task) {
  for (std::int64_t failures = 1;; ++failures) {
    HttpResponse response = get(
        {.url = url, .timeout_s = timeout_in("HF_HUB_ETAG_TIMEOUT", 10), .poll = stop_if_asked});
    if (response.ok()) return response;
    wait_or_fail(response, failures, task, stop_if_asked);
  }
}

std::string Client::cause(const HttpResponse& response) const {
  // Only the origin is shown, since the rest of a redirect's URL is a signed permit.
  const std::string server = url_origin(response.url);
  if (!response.failure.empty()) return fmt::format("{}: {}", server, response.failure);
  std::string said = response.header("x-error-message");
  if (said.empty() && response.body.find('<') == std::string::npos) said = trim(response.body);
  for (auto at = said.find(token_); !token_.empty() && at != std::string::npos;
       at = said.find(token_, at + 3)) {
    said.replace(at, token_.size(), "***");
  }
  return fmt::format("{} answers {}{}", server, response.status,
                     said.empty() ? "" : fmt::format(" ({:?})", said.substr(0, kLongestQuote)));
}

std::string Client::remedy(const HttpResponse& response) const {
  const std::string code = response.header("x-error-code");
  const std::string page = fmt::format(
      "{}/{}{}", origin_, repository_.kind == HubKind::kModel ? "" : "datasets/", repository_.name);
  const std::string credentials =
      token_.empty()
          ? fmt::format("set HF_TOKEN to a token from {}/settings/tokens, or run `hf auth login`",
                        origin_)
          : fmt::format("check that the token in {} is valid and may read it", token_source_);
  if (code == "GatedRepo") {
    return fmt::format("It is gated. Sign in at {}, accept its terms or ask for access, then {}.",
                       page, credentials);
  }
  if (code == "RevisionNotFound") {
    return fmt::format("It has no such revision. {}/tree/main lists its branches and tags.", page);
  }
  if (response.status == 429) {
    return token_.empty()
               ? fmt::format("That is a rate limit. Wait, or to raise it, {}.", credentials)
               : "That is a rate limit. Wait, and run the same command again.";
  }
  if (response.failure.empty() && response.status / 100 == 4) {
    return fmt::format(
        "Check the name, and the path if a folder was meant. If the repository is private, {}.",
        credentials);
  }
  return "Check the network, HTTPS_PROXY and HF_ENDPOINT, and run the same command again: what has "
         "been downloaded is kept.";
}

void Client::fail_on_answer(std::string_view problem) const {
  fail(
      "What {} says of {} {}. Check HF_ENDPOINT, and that no proxy or sign-in page answers for it.",
      origin_, repository_.described(), problem);
}

}  // namespace sinew::hub
