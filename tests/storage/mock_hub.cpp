#include "storage/mock_hub.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <sstream>

#include "base/json.h"
#include "base/text.h"
#include "base/variables.h"
#include "storage/checksum.h"

namespace sinew::test {
namespace {

constexpr std::size_t kPageEntries = 3;
constexpr std::size_t kLargeFile = 1000;

std::string hash_of(Checksum::Kind kind, std::string_view bytes) {
  Checksum checksum(kind);
  checksum.add(bytes);
  return checksum.finish();
}

std::string percent_decoded(std::string text) {
  for (auto at = text.find('%'); at != std::string::npos; at = text.find('%', at + 1)) {
    text.replace(at, 3, 1, static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16)));
  }
  return text;
}

std::string text_after(const std::string& text, std::string_view mark) {
  return text.substr(text.find(mark) + mark.size());
}

void set_or_unset(const std::string& name, const std::string& value) {
  value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace

ScopedVariables::~ScopedVariables() {
  for (const auto& [name, value] : earlier_) set_or_unset(name, value);
}

void ScopedVariables::set(const std::string& name, const std::string& value) {
  earlier_.emplace(name, first_variable({name.c_str()}));
  set_or_unset(name, value);
}

MockServer::MockServer(Handler handler)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(listener_, generic, size) != 0 || listen(listener_, 64) != 0 ||
      getsockname(listener_, generic, &size) != 0) {
    fail("Cannot listen on loopback.");
  }
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0;) {
      answer(connection);
      ::close(connection);
    }
  });
}

MockServer::~MockServer() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  ::close(listener_);
}

std::vector<MockRequest> MockServer::requests(std::string_view part) const {
  const std::scoped_lock lock(mutex_);
  std::vector<MockRequest> chosen = requests_;
  std::erase_if(chosen, [&](const MockRequest& request) { return !request.asks_for(part); });
  return chosen;
}

void MockServer::answer(int connection) {
  std::string head;
  for (std::array<char, 4096> buffer{}; !head.ends_with("\r\n\r\n");) {
    const ssize_t count = recv(connection, buffer.data(), buffer.size(), 0);
    if (count <= 0) return;
    head.append(buffer.data(), count);
  }
  std::istringstream lines(head);
  MockRequest request;
  std::string line;
  lines >> line >> request.target;
  while (std::getline(lines, line)) {
    const std::size_t colon = line.find(':');
    if (colon == std::string::npos) continue;
    request.headers[lower_case(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }
  {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
  }
  const MockReply reply = handler_(request);
  std::string text = fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n",
                                 reply.status, reply.body.size());
  for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
  text += "\r\n" + reply.body.substr(0, reply.cut_at);
  send(connection, text.data(), text.size(), MSG_NOSIGNAL);
}

MockHub::MockHub()
    : server_([this](const MockRequest& request) {
        MockReply reply = usual_reply(request);
        if (tamper) tamper(request, reply);
        return reply;
      }) {
  for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_SYMLINKS",
                           "HF_HUB_DISABLE_IMPLICIT_TOKEN", "http_proxy", "HTTP_PROXY", "all_proxy",
                           "ALL_PROXY", "no_proxy", "NO_PROXY"}) {
    variables.set(name, "");
  }
  variables.set("HF_ENDPOINT", server_.url());
  variables.set("SINEW_HUB_RETRIES", "0");
  variables.set("HF_HOME", home());
  make_folder(home());
}

std::string MockHub::publish(const Files& files, const std::string& revision) {
  std::string commit = hash_of(Checksum::Kind::kSha1, std::to_string(commits_.size()));
  commits_[commit] = files;
  revisions_[revision] = commit;
  return commit;
}

MockHub::Files MockHub::files_of(const fs::path& folder) {
  Files files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = read_file(entry);
  }
  return files;
}

void MockHub::restart() {
  const fs::path old = home();
  ++restarts_;
  fs::rename(old, home());
  variables.set("HF_HOME", home());
}

MockReply MockHub::page(const MockRequest& request, const Files& files) const {
  const std::size_t first =
      request.asks_for("cursor=") ? std::stoul(text_after(request.target, "cursor=")) : 0;
  Json entries = Json::array({{{"type", "directory"}, {"path", "folder"}}});
  std::size_t index = 0;
  for (const auto& [path, bytes] : files) {
    if (index++ / kPageEntries != first / kPageEntries) continue;
    const bool is_large = bytes.size() >= kLargeFile;
    const std::string stored = is_large ? "pointer" : bytes;
    entries.push_back({{"type", "file"},
                       {"path", path},
                       {"size", bytes.size()},
                       {"oid", hash_of(Checksum::Kind::kSha1,
                                       fmt::format("blob {}{}{}", stored.size(), '\0', stored))}});
    if (is_large) entries.back()["lfs"] = {{"oid", hash_of(Checksum::Kind::kSha256, bytes)}};
  }
  MockReply reply{.body = dump_json(entries)};
  if (first + kPageEntries < files.size()) {
    reply.headers["Link"] =
        fmt::format(R"(<{}{}?cursor={}>; rel="next")", server_.url(),
                    request.target.substr(0, request.target.find('?')), first + kPageEntries);
  }
  return reply;
}

MockReply MockHub::usual_reply(const MockRequest& request) const {
  if (request.target.ends_with("/refs")) {
    Json tags = Json::array();
    for (const auto& [name, commit] : revisions_) tags.push_back({{"name", name}});
    return {.body = dump_json({{"branches", Json::array()}, {"tags", tags}})};
  }
  if (request.asks_for("/revision/")) {
    const auto found = revisions_.find(percent_decoded(text_after(request.target, "/revision/")));
    if (found != revisions_.end()) return {.body = dump_json({{"sha", found->second}})};
  }
  for (const auto& [commit, files] : commits_) {
    if (request.asks_for("/tree/" + commit)) return page(request, files);
    if (!request.asks_for("/resolve/" + commit)) continue;
    const std::string& bytes = files.at(percent_decoded(text_after(request.target, commit + "/")));
    if (!request.headers.contains("range")) return {.body = bytes};
    const std::size_t first = std::stoul(text_after(request.headers.at("range"), "="));
    return {.status = 206,
            .headers = {{"Content-Range",
                         fmt::format("bytes {}-{}/{}", first, bytes.size() - 1, bytes.size())}},
            .body = bytes.substr(first)};
  }
  return {.status = 404, .headers = {{"X-Error-Code", "RevisionNotFound"}}};
}

}  // namespace sinew::test
