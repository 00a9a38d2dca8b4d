#pragma once

#include <map>
#include <string>

#include "policies/stored_weights.h"

// OFT keeps each module that it adds in a file of `torch.save`, MODULE--STEP_checkpoint.pt.
namespace sinew::openvla {

/// Puts the modules whose files are in `folder` among `weights`, in place of any that those have.
/// Returns whether there were any. Fails if the files are of FiLM or of the diffusion head, or if a
/// module has several.
bool add_oft_modules(StoredWeights& weights, const fs::path& folder);

/// For `WeightFile::torch_files`.
std::map<std::string, std::string> oft_file_prefixes();

}  // namespace sinew::openvla
