#include "policies/stored_weights.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "formats/torch_file.h"
#include "policies/digest.h"

namespace sinew {
namespace {

constexpr const char* kWholeFile = "model.safetensors";
constexpr const char* kShardIndex = "model.safetensors.index.json";

/// No action depends on one, and a file may lack it, but all-linear adapts it.
bool is_language_head(std::string_view name) { return name.ends_with(".lm_head.weight"); }

bool names_weight_file(const fs::path& path) {
  return (path.extension() == ".safetensors" || path.extension() == ".pt") &&
         !fs::is_directory(path);
}

std::shared_ptr<const MappedTensors> open_weight_file(const fs::path& path) {
  if (path.extension() == ".pt") return std::make_shared<const TorchFile>(path, "model");
  return std::make_shared<const SafetensorsFile>(path);
}

}  // namespace

StoredWeights::StoredWeights(const fs::path& path)
    : path_(names_weight_file(path) ? path : path / kWholeFile) {
  if (!fs::exists(path_) && fs::exists(path / kShardIndex)) {
    path_ = path / kShardIndex;
    open_shards();
    return;
  }
  const std::shared_ptr<const MappedTensors> file = open_weight_file(path_);
  for (const auto& [name, entry] : file->entries()) add(file, name);
}

void StoredWeights::open_shards() {
  using Places = std::map<std::string, std::string>;
  std::map<std::string, std::shared_ptr<const SafetensorsFile>> shards;
  for (const auto& [name, place] :
       json_get<Places>(read_json(path_), "weight_map", path_.string())) {
    auto& shard = shards[place];
    if (!shard) {
      shard =
          std::make_shared<const SafetensorsFile>(path_inside(path_.parent_path(), place, path_));
    }
    if (!shard->entries().contains(name)) {
      fail(
          "{} places {} in {}, which lacks it. Copy or download all shards again, from one "
          "checkpoint.",
          path_, name, place);
    }
    add(shard, name);
  }
}

void StoredWeights::add(const std::shared_ptr<const MappedTensors>& file, const std::string& name) {
  const MappedTensors::Entry& entry = file->entries().at(name);
  // A batch norm's count of batches is the one integer that PyTorch models store.
  if (!at::isFloatingType(entry.dtype) && !name.ends_with("num_batches_tracked")) {
    fail("{}: tensor {} holds integers. Use a checkpoint that is not quantised.", file->path(),
         name);
  }
  shapes_[name] = entry.shape;
  sources_[name] = {.file = file, .name = name};
}

at::ScalarType StoredWeights::type_of(const std::string& name) const {
  const Source& source = sources_.at(name);
  if (source.change != nullptr || !source.file) return at::kFloat;
  const at::ScalarType type = source.file->entries().at(source.name).dtype;
  return type == at::kBFloat16 || type == at::kHalf ? type : at::kFloat;
}

void StoredWeights::Source::read_unchanged(const at::Tensor& destination) const {
  if (file) {
    file->read_into(name, destination);
  } else {
    destination.copy_(value);
  }
}

void StoredWeights::read_into(const std::string& name, const at::Tensor& destination) const {
  const Source& source = sources_.at(name);
  const Adapter::Change* change = source.change;
  if (change == nullptr) {
    source.read_unchanged(destination);
    return;
  }
  const bool is_direct = destination.is_cpu() && destination.scalar_type() == at::kFloat;
  const at::Tensor value = is_direct ? destination : at::empty(destination.sizes(), at::kFloat);
  if (change->replacement.empty()) {
    source.read_unchanged(value);
  } else {
    adapter_->file().read_into(change->replacement, value);
  }
  adapter_->merge(*change, value);
  if (!is_direct) destination.copy_(value);
}

std::string StoredWeights::fingerprint() const {
  constexpr std::int64_t kSampledValues = 256;
  Digest digest;
  for (const auto& [name, source] : sources_) {
    if (!source.file || is_language_head(name)) continue;
    const auto& [type, shape, bytes, strides] = source.file->entries().at(source.name);
    const std::int64_t count = c10::multiply_integers(shape);
    const at::Tensor middle = at::empty({std::min(count, kSampledValues)}, type);
    if (count > 0) {
      const std::int64_t first = (count - middle.numel()) / 2;
      std::memcpy(middle.data_ptr(), &bytes[first * middle.element_size()], middle.nbytes());
    }
    const at::Tensor values = middle.to(at::kFloat);
    digest.add(fmt::format("{} {}", name, fmt::join(shape, " ")))
        .add(std::string_view(static_cast<const char*>(values.const_data_ptr()), values.nbytes()));
  }
  return digest.hex();
}

std::string StoredWeights::adapted_name(const std::string& name) const {
  // Files that come from openpi lack the first part of each name.
  constexpr std::string_view kFirstPart = "model.";
  const auto is_whole = [&](const auto& tensor) { return tensor.first.starts_with(kFirstPart); };
  const bool is_bare = name.starts_with(kFirstPart) && std::ranges::none_of(shapes_, is_whole);
  std::string here = is_bare ? name.substr(kFirstPart.size()) : name;
  // An attention module's adapter is for its packed input projection.
  std::string packed = here.substr(0, here.rfind('.')) + ".in_proj_weight";
  return here.ends_with(".weight") && shapes_.contains(packed) ? packed : here;
}

bool StoredWeights::is_never_applied(const std::string& name) const {
  constexpr std::string_view kOutput = ".out_proj.weight";
  if (!name.ends_with(kOutput)) return false;
  const std::string attention = name.substr(0, name.size() - kOutput.size());
  return shapes_.contains(attention + ".in_proj_weight") &&
         !adapter_->changes().contains(attention + ".weight");
}

void StoredWeights::adapt(std::shared_ptr<const Adapter> adapter) {
  adapter_ = std::move(adapter);
  for (const auto& [target, change] : adapter_->changes()) {
    const std::string name = adapted_name(target);
    if (!change.replacement.empty()) {
      shapes_[name] = adapter_->file().entries().at(change.replacement).shape;
    } else if (!shapes_.contains(name)) {
      if (is_language_head(name)) continue;
      fail(
          "{} adapts {}, which {} lacks. Name the model that it was trained on with "
          "--policy.adapter_base.",
          adapter_->file().path(), target, path_);
    }
    adapter_->check(target, shapes_[name]);
    if (change.replacement.empty() && is_never_applied(target)) continue;
    sources_[name].change = &change;
  }
}

void StoredWeights::leave_unmerged() {
  for (auto& [name, source] : sources_) {
    if (source.change != nullptr && source.change->replacement.empty()) source.change = nullptr;
  }
}

void StoredWeights::rename(const std::function<std::string(const std::string&)>& rule) {
  NamedShapes shapes;
  std::map<std::string, Source> sources;
  for (const auto& [name, shape] : shapes_) {
    const std::string new_name = rule(name);
    if (new_name.empty()) continue;
    if (!sources.emplace(new_name, sources_.at(name)).second) {
      fail("{} holds {} twice, as {} and as {}. Export it again.", path(), new_name,
           sources.at(new_name).name, sources_.at(name).name);
    }
    shapes[new_name] = shape;
  }
  shapes_ = std::move(shapes);
  sources_ = std::move(sources);
}

void StoredWeights::include(const StoredWeights& other) {
  for (const auto& [name, source] : other.sources_) {
    shapes_[name] = other.shapes_.at(name);
    sources_[name] = source;
  }
}

void StoredWeights::replace(const std::string& name, const at::Tensor& value) {
  shapes_[name] = value.sizes().vec();
  sources_[name] = {.name = name, .value = value};
}

void StoredWeights::tie(const std::string& name, const std::string& other) {
  if (shapes_.contains(name) || !shapes_.contains(other) || !sources_[other].file) return;
  // LeRobot makes its copy before an adapter changes the other.
  const Source& source = sources_[other];
  shapes_[name] = source.file->entries().at(source.name).shape;
  sources_[name] = {.file = source.file, .name = source.name};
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
