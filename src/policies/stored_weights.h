#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "formats/safetensors.h"
#include "layers/parameters.h"
#include "policies/adapter.h"

namespace sinew {

/// A model's weights on disk, under the names that the model gives them. Opening reads no tensor.
class StoredWeights {
 public:
  /// A safetensors file, or a folder that holds model.safetensors or its shards. Or a .pt file of
  /// `torch.save`, with a `state_dict` or with several under the key "model".
  explicit StoredWeights(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] const NamedShapes& shapes() const { return shapes_; }
  /// bfloat16 or float16 if the tensor is that and no adapter changes it, and otherwise float32.
  [[nodiscard]] at::ScalarType type_of(const std::string& name) const;
  /// Converts one tensor into `destination`, which has its shape.
  void read_into(const std::string& name, const at::Tensor& destination) const;

  /// A digest of the names, the shapes and some values of every tensor in the files. It tells one
  /// checkpoint of a model from another in a moment, whatever their shards and types.
  [[nodiscard]] std::string fingerprint() const;

  /// From now on, tensors are read with this adapter merged in. Fails if it does not fit.
  void adapt(std::shared_ptr<const Adapter> adapter);
  /// From now on, the adapter's low-rank changes are left out, and only its whole tensors are read.
  void leave_unmerged();
  /// Null if there is none.
  [[nodiscard]] const std::shared_ptr<const Adapter>& adapter() const { return adapter_; }

  /// Gives every tensor the name that `rule` returns for it. An empty name drops it.
  void rename(const std::function<std::string(const std::string&)>& rule);
  /// Adds the tensors of `other`, which has no adapter, in place of any with the same names.
  void include(const StoredWeights& other);
  /// From now on, this float32 tensor is read under that name.
  void replace(const std::string& name, const at::Tensor& value);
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
  struct Source {
    /// Null for a tensor that only the adapter has, or that is held in `value`.
    std::shared_ptr<const MappedTensors> file;
    std::string name;
    const Adapter::Change* change = nullptr;
    at::Tensor value;

    void read_unchanged(const at::Tensor& destination) const;
  };

  void open_shards();
  void add(const std::shared_ptr<const MappedTensors>& file, const std::string& name);
  /// The name here of the tensor that an adapter calls `name`.
  [[nodiscard]] std::string adapted_name(const std::string& name) const;
  /// PEFT applies an update of an attention's `out_proj` only along with one of the attention.
  [[nodiscard]] bool is_never_applied(const std::string& name) const;

  fs::path path_;
  NamedShapes shapes_;
  std::map<std::string, Source> sources_;
  std::shared_ptr<const Adapter> adapter_;
};

/// Makes the parameters under `prefix` of a new model start from `weights`, which has them under
/// the same names and may have more. Fails if one is missing or misshapen.
void start_from(ParameterSet& parameters, std::string_view prefix,
                const std::shared_ptr<const StoredWeights>& weights);

}  // namespace sinew
