#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "layers/parameters.h"
#include "policies/peft_options.h"

namespace sinew {

/// Whether `name` is the module itself, or a module or parameter within it.
bool lies_within(std::string_view name, std::string_view module);
bool lies_within_any(std::string_view name, const std::vector<std::string>& modules);

/// PyTorch's modules, as the names of a model's parameters show them, and PEFT's rules for choosing
/// among them. In each method, `what` names the choice in messages.
class ModuleTree {
 public:
  /// The parameters must outlive it.
  explicit ModuleTree(ParameterSet& parameters);

  /// The outermost modules whose names end in one of `suffixes`: PEFT's `modules_to_save`.
  [[nodiscard]] std::vector<std::string> whole_modules(const std::vector<std::string>& suffixes,
                                                       std::string_view what) const;

  /// The weights that `names` adapts, in the model's order, leaving out those within `whole`. An
  /// attention module brings its output projection along. Fails if there are none, or if a module
  /// is named that cannot be adapted.
  [[nodiscard]] std::vector<Parameter*> targets(const ModuleNames& names,
                                                const std::vector<std::string>& whole,
                                                std::string_view what) const;

  /// The weight of the attention module whose output projection has this weight, or null.
  [[nodiscard]] const Parameter* attention_around(const Parameter& weight) const;

  /// The end of a message: what there is to choose from.
  [[nodiscard]] std::string choices() const;

 private:
  [[nodiscard]] std::vector<std::string> ending_in(const std::vector<std::string>& suffixes,
                                                   std::string_view what) const;
  [[nodiscard]] std::vector<std::string> matching(const ModuleNames& names,
                                                  std::string_view what) const;

  ParameterSet* parameters_;
  /// Every module that holds parameters, with its adaptable weight or null.
  std::map<std::string, Parameter*, std::less<>> modules_;
};

}  // namespace sinew
