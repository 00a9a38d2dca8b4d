#include "kernels/rope.h"

#include <ATen/ATen.h>

#include "device/ranges.h"
#include "device/transfer.h"
#include "kernels/cuda/operators.h"
#include "kernels/fast_path.h"

namespace sinew::kernels {
namespace {

at::Tensor rotated(const at::Tensor& x, const RopeTable& table, float direction) {
  at::Tensor y = allocate(x.sizes());
  for_each_share({x.size(0), x.size(1) * x.size(2)}, [&](Range rows) {
    simd::loops()->rotate({.tokens = rows.size(),
                           .heads = x.size(1),
                           .head_dim = x.size(2),
                           .cos = input_rows(table.cos).from(rows.begin),
                           .sin = input_rows(table.sin).from(rows.begin),
                           .direction = direction},
                          input_rows(x).from(rows.begin), output_rows(y).from(rows.begin));
  });
  return y;
}

}  // namespace

RopeTable make_rope_table(const at::Tensor& positions, std::int64_t head_dim, double base) {
  TORCH_CHECK(positions.dim() == 1 && head_dim % 2 == 0, "make_rope_table: positions are ",
              positions.sizes(), " and heads have ", head_dim, " values");
  const at::Tensor exponents = at::arange(0, head_dim, 2, at::kFloat) / head_dim;
  const at::Tensor frequencies =
      to_device(at::pow(base, exponents).reciprocal(), positions.device());
  const at::Tensor angles = at::outer(positions.to(at::kFloat), frequencies);
  const at::Tensor cos = angles.cos();
  const at::Tensor sin = angles.sin();
  return {at::cat({cos, cos}, 1), at::cat({sin, sin}, 1)};
}

at::Tensor apply_rope(const at::Tensor& x, const RopeTable& table) {
  const OperatorRange range("sinew::apply_rope", {&x});
  TORCH_CHECK(x.dim() == 3 && x.size(2) % 2 == 0 && table.cos.sizes() == table.sin.sizes() &&
                  table.cos.sizes() == at::IntArrayRef({x.size(0), x.size(2)}),
              "apply_rope: x ", x.sizes(), " does not fit a table ", table.cos.sizes());
  if (cuda::takes_halves(Speedup::kFusedRope, x) &&
      cuda::takes_kernels(Speedup::kFusedRope, {x, table.cos, table.sin})) {
    return cuda::rotate(x, table);
  }
  if (!takes_fast_path(Speedup::kFusedRope, {x, table.cos, table.sin})) {
    return plain::apply_rope(x, table);
  }
  const at::Tensor dense = with_dense_rows(x);
  const RopeTable rows{with_dense_rows(table.cos), with_dense_rows(table.sin)};
  return with_gradient(rotated(dense, rows, 1), dense,
                       [rows](const at::Tensor& grad, const Tensors& /*inputs*/) {
                         return Tensors{rotated(grad, rows, -1)};
                       });
}

at::Tensor plain::apply_rope(const at::Tensor& x, const RopeTable& table) {
  const std::int64_t half = x.size(-1) / 2;
  const at::Tensor turned = at::cat({-x.slice(-1, half), x.slice(-1, 0, half)}, -1);
  return x * table.cos.unsqueeze(1).type_as(x) + turned * table.sin.unsqueeze(1).type_as(x);
}

}  // namespace sinew::kernels
