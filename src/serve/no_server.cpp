#include "serve/server.h"

namespace sinew {
namespace {

[[noreturn]] void fail_without_server() {
  fail("This build has no server. Build with -DSINEW_WITH_SERVER=ON.");
}

}  // namespace

struct Server::Socket {};

// NOLINTBEGIN(readability-convert-member-functions-to-static,performance-unnecessary-value-param)
Server::Server(ServerOptions /*options*/) { fail_without_server(); }
Server::~Server() = default;
int Server::port() const { fail_without_server(); }
std::string Server::url() const { fail_without_server(); }
void Server::listen() { fail_without_server(); }
void Server::run(Policy& /*policy*/, const std::function<bool()>& /*should_stop*/) {
  fail_without_server();
}
// NOLINTEND(readability-convert-member-functions-to-static,performance-unnecessary-value-param)

}  // namespace sinew
