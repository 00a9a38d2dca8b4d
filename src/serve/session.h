#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "batch/batch.h"
#include "formats/message.h"
#include "policies/ensemble.h"
#include "policies/policy.h"

namespace sinew {

/// One checked request, ready for the policy.
struct Query {
  /// A batch of one, which may share memory with the request and need not be contiguous.
  Batch row;
  Random stream{0, ""};
  bool starts_episode = false;
  std::size_t input_count = 0;
  /// What the user should hear once, and so only in a session's first query and when a camera
  /// comes or goes: which key became which input, and warnings, such as that a camera is masked.
  std::string placement;
  std::vector<std::string> remarks;
};

struct SessionOptions {
  /// For requests that have no instruction.
  std::string default_prompt;
  /// With `number`, which tells sessions apart, it decides the noise of requests without a `seed`.
  std::uint64_t seed = 0;
  std::uint64_t number = 0;
  /// The steps between predictions come through `observe`, so a history needs no warning.
  bool observes_every_step = false;
  /// If not empty, the policy has no statistics of its own, and a request must name one of these.
  std::vector<std::string> unnorm_keys;
};

/// One robot's dealings with a policy: what its requests mean, and what its episode carries from
/// one to the next. docs/serving.md lists the keys. Use it from one thread at a time:
///
///     const Query query = session.query(request);
///     const at::Tensor actions = session.conclude(query, predict_one(policy, query));
class Session {
 public:
  /// `spec` must outlive the session.
  explicit Session(const PolicySpec& spec, SessionOptions options = {});

  /// Fails, naming the field, on a wrong key, shape, dtype or value. It changes nothing, so a
  /// request that fails here or in the policy leaves the episode as it was.
  [[nodiscard]] Query query(const Message& request) const;

  /// Takes the policy's `chunk` [chunk_size, A] for the latest query into the episode, and returns
  /// the actions to execute: the same, but that under a temporal ensemble the first row is its
  /// mean.
  at::Tensor conclude(const Query& query, const at::Tensor& chunk);

  /// Takes a query's frames into the history, at a step between two predictions.
  void observe(const Query& query);

  /// Forgets the episode, as a request with `reset` does.
  void reset();

 private:
  const PolicySpec* spec_;
  SessionOptions options_;
  std::uint64_t calls_ = 0;
  std::size_t last_input_count_ = 0;
  /// The last query's tensors, if the policy has a history.
  NamedTensors history_;
  std::optional<TemporalEnsemble> ensemble_;
  at::Tensor last_chunk_;
};

}  // namespace sinew
