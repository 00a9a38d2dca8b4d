#pragma once

// Runs a robot policy inside your own program. It needs C++17 and nothing but the standard library.
// Later releases only add to this header, so a program keeps working without being compiled again.

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace sinew::v1 {

/// Of the library that is loaded, such as "0.1.0".
std::string version();

/// Every failure. Its message says what failed and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class LogLevel : std::uint8_t { kInfo, kWarning, kError };

/// Sends the messages of the whole process to `handler`, or to stderr again if it is empty. It is
/// called from any thread, one at a time, and must neither throw nor call this library.
void set_log_handler(std::function<void(LogLevel, const std::string&)> handler);

/// What the robot senses at one moment. It copies what it is given, and may be filled again.
class Observation {
 public:
  Observation();
  Observation(const Observation& other);
  Observation& operator=(const Observation& other);
  ~Observation();

  /// `rgb` is height * width * 3 bytes: rows from the top, with no padding.
  void set_picture(const std::string& name, const std::uint8_t* rgb, int height, int width);
  void set_values(const std::string& name, const std::vector<float>& values);
  void set_instruction(const std::string& text);

 private:
  friend class Policy;
  struct Contents;
  std::unique_ptr<Contents> contents_;
};

/// A picture or a vector, under the name that the policy gives it.
struct Feature {
  std::string name;
  /// [height, width, 3] as in training, or [values].
  std::vector<std::int64_t> shape;
  /// Of a vector's values, if the checkpoint has them.
  std::vector<std::string> labels;
};

/// In the units of the dataset that the policy was trained on, and always finite.
using Action = std::vector<float>;

/// A loaded policy, and the episode of one robot. A call that throws leaves the episode as it was.
/// Any thread may call, but predictions and loads take turns within a process.
class Policy {
 public:
  /// Loads a folder, a Hub name or a bucket's URL, and predicts once to warm up. `flags` are as on
  /// the command line: `--policy.*`, `--rename_map`, `--seed`, `--remote.*`, and those that all
  /// living policies must agree on: `--threads`, `--precision`, `--deterministic` and `--opt.*`.
  explicit Policy(const std::string& path, const std::vector<std::string>& flags = {});
  /// `other` can then only be assigned to or destroyed.
  Policy(Policy&& other) noexcept;
  Policy& operator=(Policy&& other) noexcept;
  Policy(const Policy&) = delete;
  Policy& operator=(const Policy&) = delete;
  ~Policy();

  /// Such as "pi05".
  [[nodiscard]] std::string type() const;
  [[nodiscard]] std::vector<Feature> cameras() const;
  /// Its other inputs, such as "observation.state".
  [[nodiscard]] std::vector<Feature> vectors() const;
  [[nodiscard]] bool reads_instruction() const;
  [[nodiscard]] Feature action() const;
  /// Actions in a chunk, and how many of them `next_action` gives out before it predicts again.
  [[nodiscard]] int chunk_size() const;
  [[nodiscard]] int action_steps() const;

  /// Call it at every control step. It predicts when the last chunk is used up.
  Action next_action(const Observation& observation);

  /// A new chunk, for a caller that schedules actions itself. A policy that reads several frames
  /// takes those of the latest calls, so give it the steps in between through `observe`.
  std::vector<Action> predict(const Observation& observation);
  void observe(const Observation& observation);

  /// Real-time chunking, for pi0.5 and SmolVLA: a chunk that continues the last one, of which the
  /// robot has used `executed_steps` actions, and will use `inference_delay` more during this call.
  std::vector<Action> continue_chunk(const Observation& observation, int executed_steps,
                                     int inference_delay);

  /// Starts a new episode.
  void reset();

  /// The next prediction draws the noise of `sinew predict --seed=N`, the one after it that of
  /// N + 1, and so on.
  void seed(std::uint64_t seed);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sinew::v1

// Inside the library, these names have meanings of their own.
#ifndef SINEW_INTERNAL
namespace sinew {
using namespace v1;  // NOLINT(google-build-using-namespace)
}  // namespace sinew
#endif
