#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <map>
#include <string>

namespace sinew {

class World;

/// How two sets of tensors differ, in Euclidean norms.
struct SketchDifference {
  bool is_identical = true;
  /// Of the difference, and of the first set.
  double distance = 0;
  double norm = 0;
  /// The tensor that differs most relative to its own norm, which counts as at least a hundredth of
  /// all tensors' together, and that ratio.
  std::string worst_name;
  double worst = 0;

  [[nodiscard]] double relative() const { return distance == 0 ? 0 : distance / norm; }
};

/// Two kilobytes for each tensor, by which a model's gradients or weights can be compared with
/// those of one that is no longer in memory. Every value is added, with a sign that its position
/// decides, to one of 256 sums. Those keep the norm of any difference to within about 15%, and a
/// checksum tells whether any bit differs. A tensor that was never added counts as zeros.
class Sketch {
 public:
  /// The tensor's values from index `begin` on, on any device. Undefined `values` are zeros. Pieces
  /// may come in any order.
  void add(const std::string& name, std::int64_t begin, const at::Tensor& values);
  /// Joins the pieces of all ranks, each of which must have added the same names.
  void join_ranks(const World& ranks);

  [[nodiscard]] SketchDifference difference_to(const Sketch& other) const;

 private:
  static constexpr std::size_t kSums = 256;
  struct Entry {
    std::array<double, kSums> sums{};
    std::uint64_t checksum = 0;
  };

  std::map<std::string, Entry> entries_;
};

}  // namespace sinew
