#pragma once

#include <map>
#include <memory>
#include <string>

#include "data/dataset.h"

namespace sinew {

/// The dataset with `observation.state` and `action` made of these columns, as float32 vectors that
/// replace any features of those names; and then with its features renamed. Entries of `rename_map`
/// for features that it lacks have no effect. Where nothing changes, it is the dataset itself.
std::unique_ptr<Dataset> view_of(std::unique_ptr<Dataset> source, const Composition& composition,
                                 const std::map<std::string, std::string>& rename_map = {});

/// `count` values of a feature, from the one at `first` on.
struct ColumnSlice {
  const Feature* column;
  std::int64_t first;
  std::int64_t count;
};

/// Reads NAME, NAME[INDEX] or NAME[FIRST:END], of which the feature `target` is to be made.
ColumnSlice parse_slice(const DatasetInfo& info, const std::string& text, std::string_view target);

/// Columns that are likely to make up `observation.state` or `action`, for a dataset that lacks it:
/// the joints and the gripper if their names show. Empty if nothing fits.
std::vector<std::string> propose_columns(const Features& features, std::string_view target);

/// A sentence with ready flags for whichever of those two the features lack, or nothing. It starts
/// with a space.
std::string composition_advice(const Features& features);

}  // namespace sinew
