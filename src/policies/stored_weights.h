#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "formats/safetensors.h"
#include "layers/parameters.h"

namespace sinew {

/// A model's weights on disk, under the names that the model gives them. Opening reads no tensor.
class StoredWeights {
 public:
  /// A safetensors file, or a folder that holds model.safetensors.
  explicit StoredWeights(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return file_.path(); }
  [[nodiscard]] const NamedShapes& shapes() const { return shapes_; }
  /// Converts one tensor into `destination`, which has its shape.
  void read_into(const std::string& name, const at::Tensor& destination) const;

  /// Gives every tensor the name that `rule` returns for it. An empty name drops it.
  void rename(const std::function<std::string(const std::string&)>& rule);
  /// Tied tensors are stored once: if `name` is absent, `other` stands in for it.
  void tie(const std::string& name, const std::string& other);

  /// The tensors whose names end in `suffix` show a size along `axis`.
  struct Witness {
    std::string_view suffix;
    std::size_t axis;
  };
  /// Sets `size` to what most of the witnesses under `prefix` agree on, if there are any. Thus a
  /// misshapen tensor is blamed, and not the others.
  void vote(std::int64_t& size, std::string_view prefix,
            std::initializer_list<Witness> witnesses) const;
  /// How many of `layers`.0, `layers`.1, ... there are; at least 1.
  [[nodiscard]] std::int64_t count_layers(std::string_view layers) const;

 private:
  SafetensorsFile file_;
  NamedShapes shapes_;
  std::map<std::string, std::string> stored_names_;
};

/// Makes the parameters under `prefix` of a new model start from `weights`, which has them under
/// the same names and may have more. Fails if one is missing or misshapen.
void start_from(ParameterSet& parameters, std::string_view prefix,
                const std::shared_ptr<const StoredWeights>& weights);

}  // namespace sinew
