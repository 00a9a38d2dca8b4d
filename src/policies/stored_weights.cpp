#include "policies/stored_weights.h"

#include <algorithm>

#include "base/error.h"

namespace sinew {

StoredWeights::StoredWeights(const fs::path& path)
    : file_(path.extension() == ".safetensors" && !fs::is_directory(path)
                ? path
                : path / "model.safetensors") {
  for (const auto& [name, entry] : file_.entries()) {
    // A batch norm's count of batches is the one integer that PyTorch models store.
    if (!at::isFloatingType(entry.dtype) && !name.ends_with("num_batches_tracked")) {
      fail("{}: tensor {} holds integers. Use a checkpoint that is not quantised.", file_.path(),
           name);
    }
    shapes_[name] = entry.shape;
    stored_names_[name] = name;
  }
}

void StoredWeights::read_into(const std::string& name, const at::Tensor& destination) const {
  file_.read_into(stored_names_.at(name), destination);
}

void StoredWeights::rename(const std::function<std::string(const std::string&)>& rule) {
  NamedShapes shapes;
  std::map<std::string, std::string> stored_names;
  for (const auto& [name, shape] : shapes_) {
    const std::string new_name = rule(name);
    if (new_name.empty()) continue;
    if (!stored_names.emplace(new_name, stored_names_.at(name)).second) {
      fail("{} holds {} twice, as {} and as {}. Export it again.", path(), new_name,
           stored_names.at(new_name), stored_names_.at(name));
    }
    shapes[new_name] = shape;
  }
  shapes_ = std::move(shapes);
  stored_names_ = std::move(stored_names);
}

void StoredWeights::tie(const std::string& name, const std::string& other) {
  if (shapes_.contains(name) || !shapes_.contains(other)) return;
  shapes_[name] = shapes_[other];
  stored_names_[name] = stored_names_[other];
}

void StoredWeights::vote(std::int64_t& size, std::string_view prefix,
                         std::initializer_list<Witness> witnesses) const {
  std::map<std::int64_t, int> votes;
  int most = 0;
  for (const auto& [suffix, axis] : witnesses) {
    for (const auto& [name, shape] : shapes_) {
      if (name.starts_with(prefix) && name.ends_with(suffix) && axis < shape.size() &&
          shape[axis] > 0 && ++votes[shape[axis]] > most) {
        most = votes[shape[axis]];
        size = shape[axis];
      }
    }
  }
}

std::int64_t StoredWeights::count_layers(std::string_view layers) const {
  // A stray tensor or two does not make a layer.
  constexpr int kFewestTensors = 3;
  for (std::int64_t depth = 0;; ++depth) {
    const std::string prefix = fmt::format("{}.{}.", layers, depth);
    auto tensor = shapes_.lower_bound(prefix);
    for (int i = 0; i < kFewestTensors; ++i, ++tensor) {
      if (tensor == shapes_.end() || !tensor->first.starts_with(prefix)) {
        return std::max<std::int64_t>(depth, 1);
      }
    }
  }
}

void start_from(ParameterSet& parameters, std::string_view prefix,
                const std::shared_ptr<const StoredWeights>& weights) {
  for (Parameter& parameter : parameters.all()) {
    if (!parameter.name.starts_with(prefix)) continue;
    const auto stored = weights->shapes().find(parameter.name);
    if (stored == weights->shapes().end() && parameter.presence == Presence::kListed) continue;
    if (stored == weights->shapes().end() || stored->second != parameter.shape) {
      fail("{} cannot start {} {}: {}. Name the weights of this very backbone.", weights->path(),
           parameter.name, parameter.shape,
           stored == weights->shapes().end() ? "it has no such tensor"
                                             : fmt::format("its tensor is {}", stored->second));
    }
    parameter.initializer = [weights, name = parameter.name](const at::Tensor& destination,
                                                             Random& /*random*/) {
      weights->read_into(name, destination);
    };
  }
}

}  // namespace sinew
