#include "policies/openvla/action_tokens.h"

#include <ATen/ATen.h>

#include "device/wide.h"

namespace sinew::openvla {

at::Tensor ActionTokens::encode(const at::Tensor& values) const {
  // NumPy's linspace, whose rounding decides a value that lies on an edge.
  const at::Tensor places =
      (at::arange(edges, at::kDouble) * (2 / static_cast<double>(edges - 1))) - 1;
  places[-1] = 1;
  return end - at::bucketize(values.to(at::kDouble).clamp(-1, 1).contiguous(), places,
                             /*out_int32=*/false, /*right=*/true);
}

at::Tensor ActionTokens::decode(const at::Tensor& ids) const {
  const at::Tensor bins = (end - 1 - ids).clamp(0, edges - 2).to(wide_type(ids.device()));
  return (((2 * bins) + 1) / static_cast<double>(edges - 1)) - 1;
}

}  // namespace sinew::openvla
