#include "serve/server.h"

#include <ATen/Parallel.h>
#include <malloc.h>
#include <omp.h>

#include <algorithm>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <boost/beast/websocket.hpp>
#include <chrono>
#include <list>
#include <optional>
#include <thread>
#include <utility>

#include "base/log.h"
#include "serve/conversation.h"
#include "serve/service.h"

// Only the moving of bytes is here, since Beast is slow to compile. One thread does all of it and
// never waits for a client, so nothing below needs a lock.
namespace sinew {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
namespace websocket = beast::websocket;
using asio::ip::tcp;
using beast::error_code;
using namespace std::chrono_literals;

constexpr std::uint32_t kMaxHeaderBytes = 16384;
constexpr std::size_t kReadBytes = 65536;
/// Connections that have asked for nothing yet. One more replaces the oldest.
constexpr std::int64_t kMaxStrangers = 512;
/// For a client to take a farewell.
constexpr auto kLinger = 2s;
/// After a stop, for the requests that are waiting to begin.
constexpr auto kStopGrace = 5s;
constexpr auto kTick = 50ms;

std::chrono::milliseconds patience_of(const Service& service) {
  return std::chrono::milliseconds(static_cast<std::int64_t>(1000 * service.options().timeout_s));
}

/// A connection, which lives as long as an operation of its own is pending.
class Peer {
 public:
  /// Oldest first.
  using List = std::list<Peer*>;

  Peer(Service& service, List& peers)
      : service_(&service), peers_(&peers), place_(peers.insert(peers.end(), this)) {}
  virtual ~Peer() { peers_->erase(place_); }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  /// Closes, after replying to the request in hand.
  virtual void stop() = 0;
  virtual void drop() = 0;
  /// For a connection that reads nothing while its request waits, and so would miss its own end.
  virtual void look_for_hang_up() {}
  [[nodiscard]] bool is_stranger() const { return !conversation_; }

 protected:
  Service* service_;
  List* peers_;
  std::optional<Conversation> conversation_;
  bool is_busy_ = false;
  bool is_stopping_ = false;

 private:
  List::iterator place_;
};

/// It goes on reading while the policy works, since a client whose pings go unanswered hangs up.
class WebSocketPeer final : public Peer, public std::enable_shared_from_this<WebSocketPeer> {
 public:
  WebSocketPeer(Service& service, List& peers, tcp::socket socket)
      : Peer(service, peers), stream_(std::move(socket)) {
    conversation_.emplace(service, WireProtocol::kOpenpi);
    stream_.set_option(websocket::stream_base::timeout{.handshake_timeout = kLinger,
                                                       .idle_timeout = patience_of(service),
                                                       .keep_alive_pings = true});
    stream_.read_message_max(service.options().max_request_bytes());
    stream_.auto_fragment(false);
  }

  void start(const http::request<http::string_body>& upgrade) {
    is_busy_ = true;
    stream_.async_accept(upgrade, [self = shared_from_this()](error_code error) {
      if (error) return;
      self->send({.body = self->service_->greeting()});
      self->read();
    });
  }

  void stop() override {
    is_stopping_ = true;
    if (!is_busy_) go_on();
  }

  void drop() override { beast::close_socket(stream_.next_layer()); }

 private:
  void read() {
    // A new buffer each time, since the request's pictures stay in it.
    const auto buffer = std::make_shared<beast::flat_buffer>();
    stream_.async_read(*buffer, [self = shared_from_this(), buffer](error_code error, std::size_t) {
      if (error == websocket::error::message_too_big) {
        self->service_->accounted("websocket", self->service_->too_large());
      }
      if (error) {
        self->conversation_->abandon();
        return;
      }
      self->unanswered_ = buffer;
      if (!self->is_busy_) self->go_on();
    });
  }

  void go_on() {
    is_busy_ = is_stopping_ || unanswered_;
    if (is_stopping_) {
      close({websocket::close_code::going_away, "The server is stopping."});
    } else if (unanswered_) {
      answer(std::exchange(unanswered_, nullptr));
      read();
    }
  }

  void answer(const std::shared_ptr<beast::flat_buffer>& request) {
    if (stream_.got_text()) {
      send(service_->accounted("websocket", {HttpStatus::kBadRequest,
                                             "The request is a text frame. Send msgpack in a "
                                             "binary one, or JSON to POST /act."}));
      return;
    }
    conversation_->ask(
        {static_cast<const char*>(request->data().data()), request->size()}, request,
        [self = shared_from_this()](Response reply) { self->send(std::move(reply)); });
  }

  /// As with openpi's server, an error is a text frame, and ends the connection.
  void send(Response response) {
    outgoing_ = std::move(response.body);
    stream_.binary(response.status == HttpStatus::kOk);
    stream_.async_write(asio::buffer(outgoing_), [self = shared_from_this()](error_code error,
                                                                             std::size_t) {
      if (error) {
        self->drop();
      } else if (self->stream_.binary()) {
        self->go_on();
      } else {
        self->close({websocket::close_code::internal_error, "The cause is in the previous frame."});
      }
    });
  }

  void close(const websocket::close_reason& reason) {
    stream_.async_close(reason, [self = shared_from_this()](error_code) { self->drop(); });
  }

  websocket::stream<tcp::socket, /*deflateSupported=*/false> stream_;
  /// A request that came before the last one's reply. Nothing more is read until its turn.
  std::shared_ptr<beast::flat_buffer> unanswered_;
  std::string outgoing_;
};

class HttpPeer final : public Peer, public std::enable_shared_from_this<HttpPeer> {
 public:
  HttpPeer(Service& service, List& peers, tcp::socket socket)
      : Peer(service, peers), stream_(std::move(socket)) {}

  void read_head() {
    is_busy_ = false;
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(service_->options().max_request_bytes());
    stream_.expires_after(patience_of(*service_));
    http::async_read_header(stream_, buffer_, *parser_,
                            [self = shared_from_this()](error_code error, std::size_t) {
                              error ? self->end_with(error) : self->route();
                            });
  }

  void stop() override {
    is_stopping_ = true;
    if (!is_busy_) drop();
  }

  void drop() override { stream_.close(); }

  void look_for_hang_up() override {
    if (!is_busy_ || !conversation_) return;
    char next = 0;
    error_code error;
    stream_.socket().receive(asio::buffer(&next, 1), tcp::socket::message_peek, error);
    if (error && error != asio::error::would_block) conversation_->abandon();
  }

 private:
  void route() {
    if (is_stopping_) return;
    is_busy_ = true;
    const http::request<http::string_body>& request = parser_->get();
    const RequestHead head{.method = request.method_string(),
                           .target = request.target(),
                           .media_type = request[http::field::content_type],
                           .asks_for_websocket = websocket::is_upgrade(request),
                           .access = {.host = request[http::field::host],
                                      .origin = request[http::field::origin],
                                      .authorization = request[http::field::authorization]}};
    if (std::optional<Response> response = service_->route(head, conversation_.has_value())) {
      send(std::move(*response));
    } else if (head.asks_for_websocket) {
      std::make_shared<WebSocketPeer>(*service_, *peers_, stream_.release_socket())->start(request);
    } else {
      read_body();
    }
  }

  void read_body() {
    if (!conversation_) conversation_.emplace(*service_, WireProtocol::kOpenVla);
    if (beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
      // Left unsent, it only makes the client wait a moment, so nothing waits for it here.
      constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
      error_code ignored;
      stream_.socket().write_some(asio::buffer(kContinue), ignored);
    }
    buffer_.reserve(kReadBytes);  // Beast reads no more at once than the buffer has room for.
    stream_.expires_after(patience_of(*service_));
    http::async_read(stream_, buffer_, *parser_,
                     [self = shared_from_this()](error_code error, std::size_t) {
                       error ? self->end_with(error) : self->answer();
                     });
  }

  void answer() {
    if (is_stopping_) {
      send(service_->accounted("act", Service::stopping()));
      return;
    }
    const auto body = std::make_shared<const std::string>(std::move(parser_->get().body()));
    conversation_->ask(
        *body, body, [self = shared_from_this()](Response reply) { self->send(std::move(reply)); });
  }

  void end_with(error_code error) {
    const bool is_malformed = error.category() == error_code(http::error::bad_method).category() &&
                              error != http::error::end_of_stream &&
                              error != http::error::partial_message;
    if (error == http::error::body_limit) {
      send(service_->accounted("act", service_->too_large()));
    } else if (is_malformed) {
      send(service_->accounted(
          "other", {HttpStatus::kBadRequest,
                    fmt::format("The request is not plain HTTP/1.1: {}.", error.message())}));
    }
  }

  void send(Response response) {
    is_busy_ = true;
    outgoing_ = {};
    outgoing_.result(static_cast<unsigned>(response.status));
    outgoing_.set(http::field::content_type, response.media_type);
    if (!response.server_timing.empty()) outgoing_.set("Server-Timing", response.server_timing);
    outgoing_.body() = response.status == HttpStatus::kOk ? std::move(response.body)
                                                          : dump_json({{"error", response.body}});
    outgoing_.keep_alive(parser_->is_done() && parser_->keep_alive() && !is_stopping_ &&
                         parser_->get().method() != http::verb::head);
    outgoing_.prepare_payload();
    stream_.expires_after(patience_of(*service_));
    http::async_write(stream_, outgoing_,
                      [self = shared_from_this()](error_code error, std::size_t) {
                        if (error) return;
                        const bool stays = self->outgoing_.keep_alive() && !self->is_stopping_;
                        stays ? self->read_head() : self->linger();
                      });
  }

  /// Closing with bytes unread would reset the connection, and the client would lose the response.
  void linger() {
    conversation_.reset();
    error_code ignored;
    std::ignore = stream_.socket().shutdown(tcp::socket::shutdown_send, ignored);
    stream_.expires_after(kLinger);
    discard();
  }

  void discard() {
    stream_.async_read_some(buffer_.prepare(kReadBytes),
                            [self = shared_from_this()](error_code error, std::size_t) {
                              if (!error) self->discard();
                            });
  }

  beast::tcp_stream stream_;
  beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> outgoing_;
};

/// Takes connections, watches for the stop, and sees the last of them off.
class Doorman {
 public:
  Doorman(tcp::acceptor& acceptor, Service& service, const std::function<bool()>& should_stop)
      : acceptor_(&acceptor),
        service_(&service),
        should_stop_(&should_stop),
        timer_(acceptor.get_executor()) {}

  void tick() {
    if (acceptor_->is_open() && (*should_stop_)()) stop();
    if (acceptor_->is_open() && !is_accepting_) accept();
    std::ranges::for_each(peers_, &Peer::look_for_hang_up);
    if (last_moment_ && (peers_.empty() || std::chrono::steady_clock::now() > *last_moment_)) {
      std::ranges::for_each(peers_, &Peer::drop);
      return;
    }
    timer_.expires_after(kTick);
    timer_.async_wait([this](error_code) { tick(); });
  }

  void stop() {
    if (!acceptor_->is_open()) return;
    acceptor_->close();
    service_->scheduler().stop(kStopGrace);
    std::ranges::for_each(peers_, &Peer::stop);
  }

  /// Once every request has its reply.
  void close_soon() { last_moment_ = std::chrono::steady_clock::now() + kLinger; }

 private:
  void accept() {
    is_accepting_ = true;
    acceptor_->async_accept([this](error_code error, tcp::socket socket) {
      is_accepting_ = false;
      if (!acceptor_->is_open()) return;
      if (error) {
        // Out of descriptors, as a rule. The next tick tries again.
        service_->log_once(log::Level::kWarning,
                           fmt::format("Cannot take a connection: {}.", error.message()));
        drop_oldest_stranger();
        return;
      }
      accept();
      if (std::ranges::count_if(peers_, &Peer::is_stranger) >= kMaxStrangers) {
        drop_oldest_stranger();
      }
      std::ignore = socket.set_option(tcp::no_delay(true), error);
      std::ignore = socket.non_blocking(true, error);
      std::make_shared<HttpPeer>(*service_, peers_, std::move(socket))->read_head();
    });
  }

  void drop_oldest_stranger() {
    const auto oldest = std::ranges::find_if(peers_, &Peer::is_stranger);
    if (oldest == peers_.end()) return;
    (*oldest)->drop();
    peers_.splice(peers_.end(), peers_, oldest);  // It stays until its read has failed.
  }

  tcp::acceptor* acceptor_;
  Service* service_;
  const std::function<bool()>* should_stop_;
  asio::steady_timer timer_;
  Peer::List peers_;
  bool is_accepting_ = false;
  std::optional<std::chrono::steady_clock::time_point> last_moment_;
};

/// A thread that runs a context's work, until this object ends and none is left.
class ContextThread {
 public:
  explicit ContextThread(asio::io_context& context)
      : thread_([&context, work = asio::make_work_guard(context)](std::stop_token stop) mutable {
          const std::stop_callback on_stop(std::move(stop), [&] { work.reset(); });
          // It would otherwise start a team of its own for tensor operations.
          at::internal::lazy_init_num_threads();
          omp_set_num_threads(1);
          while (!context.stopped()) {
            try {
              context.run();
            } catch (const std::exception& error) {
              log::warn("Dropped a connection: {}", error.what());
            }
          }
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace

struct Server::Socket {
  ServerOptions options;
  asio::io_context network{1};
  tcp::acceptor acceptor{network};
  tcp::endpoint endpoint;

  [[noreturn]] void fail_to_listen(const boost::system::system_error& error) const {
    fail("Cannot listen on {} port {}: {}. Choose another --host or --port.", options.host,
         options.port, error.code().message());
  }
};

Server::Server(ServerOptions options) : socket_(std::make_unique<Socket>()) {
  socket_->options = std::move(options);
  try {
    const auto found = tcp::resolver(socket_->network)
                           .resolve(socket_->options.host, std::to_string(socket_->options.port),
                                    tcp::resolver::numeric_service);
    // Clients that are given "localhost" try both families, and others mostly the first.
    const auto first_v4 = std::ranges::find_if(
        found, [](const auto& entry) { return entry.endpoint().address().is_v4(); });
    const tcp::endpoint wanted = (first_v4 != found.end() ? first_v4 : found.begin())->endpoint();
    socket_->acceptor.open(wanted.protocol());
    socket_->acceptor.set_option(tcp::acceptor::reuse_address(true));
    socket_->acceptor.bind(wanted);
    socket_->endpoint = socket_->acceptor.local_endpoint();
  } catch (const boost::system::system_error& error) {
    socket_->fail_to_listen(error);
  }
  const std::string address = socket_->endpoint.address().to_string();
  if (const auto warning = exposure_warning(socket_->options, address)) log::warn("{}", *warning);
}

Server::~Server() = default;

int Server::port() const { return socket_->endpoint.port(); }

std::string Server::url() const {
  const asio::ip::address address = socket_->endpoint.address();
  return address.is_v6() ? fmt::format("ws://[{}]:{}", address.to_string(), port())
                         : fmt::format("ws://{}:{}", address.to_string(), port());
}

void Server::listen() {
  try {
    socket_->acceptor.listen();
  } catch (const boost::system::system_error& error) {
    socket_->fail_to_listen(error);
  }
}

void Server::run(Policy& policy, const std::function<bool()>& should_stop) {
  listen();
  // Small tensors that one thread makes and another frees would lie unmerged in the allocator's
  // fast bins, and memory would creep up by 200 bytes a request.
  mallopt(M_MXFAST, 0);
  asio::io_context& network = socket_->network;
  asio::io_context decoder(1);
  const auto poster = [](asio::io_context& context) {
    return [&context](std::function<void()> work) { asio::post(context, std::move(work)); };
  };
  Service service(socket_->options, socket_->endpoint.address().to_string(), policy.spec(),
                  {.network = poster(network), .decoder = poster(decoder)});
  Doorman doorman(socket_->acceptor, service, should_stop);
  asio::post(network, [&] { doorman.tick(); });
  const ContextThread network_thread(network);
  const ContextThread decoder_thread(decoder);
  const auto close = [&] {
    asio::post(network, [&] {
      doorman.stop();
      doorman.close_soon();
    });
  };
  try {
    service.scheduler().run(policy);
  } catch (...) {
    close();
    throw;
  }
  close();
}

}  // namespace sinew
