#include "formats/mapped_tensors.h"

#include <ATen/ops/empty.h>

#include <cstring>

#include "base/error.h"

namespace sinew {
namespace {

/// A tensor is copied in pieces of this size, so that few of the file's pages are held at once.
constexpr std::int64_t kPieceBytes = 16 << 20;

}  // namespace

const MappedTensors::Entry& MappedTensors::entry(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("{} lacks the tensor {}. Restore the file.", path_, name);
  return found->second;
}

at::Tensor MappedTensors::read(const std::string& name) const {
  const Entry& stored = entry(name);
  at::Tensor tensor = at::empty(stored.shape, stored.dtype);
  read_into(name, tensor);
  return tensor;
}

void MappedTensors::read_into(const std::string& name, const at::Tensor& destination) const {
  read_part(name, destination.sizes(), 0, destination);
}

void MappedTensors::read_part(const std::string& name, at::IntArrayRef shape, std::int64_t begin,
                              const at::Tensor& destination) const {
  const Entry& stored = entry(name);
  if (shape != at::IntArrayRef(stored.shape)) {
    fail("{}: tensor {} has the shape {}, where {} was expected.", path_, name, stored.shape,
         shape.vec());
  }
  const at::Tensor flat = destination.view(-1);
  const auto element = static_cast<std::int64_t>(at::elementSize(stored.dtype));
  if (stored.strides.empty()) {
    copy(stored.bytes.substr(begin * element, flat.numel() * element), stored.dtype, flat);
    return;
  }
  const at::Tensor spanned = at::empty({std::ssize(stored.bytes) / element}, stored.dtype);
  copy(stored.bytes, stored.dtype, spanned);
  flat.copy_(spanned.as_strided(shape, stored.strides).flatten().narrow(0, begin, flat.numel()));
}

void MappedTensors::copy(std::string_view values, at::ScalarType type,
                         const at::Tensor& flat) const {
  const auto element = static_cast<std::int64_t>(at::elementSize(type));
  for (std::int64_t first = 0; first < flat.numel(); first += kPieceBytes / element) {
    const std::string_view bytes = values.substr(first * element, kPieceBytes);
    const at::Tensor part = flat.narrow(0, first, std::ssize(bytes) / element);
    // The file's tensors need not be aligned, so they are never read in place.
    const bool is_direct = part.is_cpu() && part.scalar_type() == type;
    const at::Tensor piece = is_direct ? part : at::empty(part.sizes(), type);
    std::memcpy(piece.data_ptr(), bytes.data(), bytes.size());
    if (!is_direct) part.copy_(piece);
    file_.release(bytes);
  }
}

NamedTensors MappedTensors::read_all() const {
  NamedTensors tensors;
  for (const auto& [name, stored] : entries_) tensors[name] = read(name);
  return tensors;
}

}  // namespace sinew
