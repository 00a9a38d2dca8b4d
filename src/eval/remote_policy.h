#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/options.h"
#include "envs/registry.h"
#include "eval/dialect.h"
#include "eval/server_link.h"

// A policy behind a server that speaks openpi's protocol, Sinew's or any other.
namespace sinew {

/// Declare them with `options.group("policy", server)`.
struct RemotePolicyOptions {
  std::string url;
  fs::path api_key_file;
  std::string dialect = "auto";
  std::optional<int> image_size;
  double wait_s = 60;
  double timeout_s = 300;

  void describe(Options& options);
  bool operator==(const RemotePolicyOptions&) const = default;
};

/// A server that has answered, and what its greeting says.
struct PolicyServer {
  RemotePolicyOptions options;
  ServerAddress address;
  /// Its policy's, if it is Sinew's server and is spoken to as such.
  std::optional<PolicySpec> spec;

  static PolicyServer reach(const RemotePolicyOptions& options);
  /// The same options, but that LIBERO gets the protocol of the policy's own evaluation script,
  /// unless the user chose one.
  [[nodiscard]] EnvOptions suit(EnvOptions env) const;
};

/// That server's policy, as one simulator's episodes call it. Thread-safe.
class RemotePolicy {
 public:
  /// `keys` go from the simulator's names to a request's. `rows` of each chunk are executed.
  RemotePolicy(PolicyServer server, const EnvSpec& env, const RenameMap& keys,
               std::optional<std::int64_t> rows);
  RemotePolicy(const RemotePolicy&) = delete;
  RemotePolicy& operator=(const RemotePolicy&) = delete;
  ~RemotePolicy() = default;

  /// Where the server is not Sinew's, it reads whatever is sent and its chunk is the rows executed.
  [[nodiscard]] const PolicySpec& spec() const { return spec_; }
  [[nodiscard]] const ServerAddress& address() const { return server_.address; }
  [[nodiscard]] const Dialect& dialect() const { return dialect_; }
  /// What an evaluation's protocol says of it, without secrets. What only the server knows is null.
  [[nodiscard]] Json describe() const;

  /// A reply's first `rows` actions, [rows, A] in float32. Fails unless it has them, all finite.
  [[nodiscard]] at::Tensor actions_in(const Message& reply, std::int64_t rows) const;

 private:
  PolicyServer server_;
  Dialect dialect_;
  PolicySpec spec_;
};

}  // namespace sinew
