#include "layers/block.h"

#include <ATen/ATen.h>

#include "kernels/fast_path.h"
#include "kernels/work.h"
#include "layers/linear.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using Events = std::vector<std::string>;

class Diary final : public BlockObserver {
 public:
  void before(const BlockCall& call) override { events.push_back("<" + text(call)); }
  void after(const BlockCall& call) override {
    events.push_back(text(call) + (call.expects_backward ? "+>" : ">"));
  }

  Events events;

 private:
  static std::string text(const BlockCall& call) {
    return call.block.name + std::string_view("FRB").at(static_cast<std::size_t>(call.pass));
  }
};

/// Two branches on one hidden state.
class ForkedBlock : public NamedBlock {
 public:
  struct Result {
    at::Tensor side;
    at::Tensor main;

    [[nodiscard]] std::vector<at::Tensor> tensors() const { return {side, {}, main}; }
  };

  explicit ForkedBlock(const Scope& scope)
      : NamedBlock(scope), in_(scope / "in", 4, 4), out_(scope / "out", 4, 4) {}

  [[nodiscard]] Result forward(const at::Tensor& x, const at::Tensor* gain) const {
    ++begun;
    const at::Tensor hidden = in_(gain != nullptr ? x * *gain : x).tanh();
    hidden_storage = hidden.storage().getWeakStorageImpl();
    Result result{.side = hidden.sin(), .main = x + out_(hidden)};
    ++finished;
    return result;
  }

  mutable int begun = 0;
  mutable int finished = 0;
  mutable std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> hidden_storage;

 private:
  Linear in_;
  Linear out_;
};

class Blocks : public ::testing::Test {
 protected:
  void load(std::string_view frozen = "none") {
    set_.freeze(frozen);
    set_.initialize(0, WeightUse::kTraining);
    set_.block_set().add_observer(diary_);
  }

  static ForkedBlock::Result run(const ForkedBlock& block, const at::Tensor& x,
                                 const at::Tensor* gain = nullptr) {
    return run_block(block, x, gain);
  }

  ParameterSet set_;
  ForkedBlock a_{Scope(set_) / "a"};
  ForkedBlock b_{Scope(set_) / "b"};
  ForkedBlock c_{Scope(set_) / "c"};
  Diary diary_;
  at::Tensor x_ = at::linspace(-1, 1, 12).view({3, 4});
};

TEST_F(Blocks, BackwardPassesComeInReverseWhateverIsFrozenUnusedOrRepeated) {
  load("b.");
  const at::Tensor constant = run(b_, x_).main;
  const at::Tensor first = run(a_, constant).main;
  static_cast<void>(run(c_, first));
  const ForkedBlock::Result through = run(b_, first);
  const at::Tensor loss = run(a_, through.side).side.sum();
  EXPECT_EQ(std::exchange(diary_.events, {}), (Events{"<b.F", "b.F>", "<a.F", "a.F+>", "<c.F",
                                                      "c.F+>", "<b.F", "b.F+>", "<a.F", "a.F+>"}));
  for (int pass = 0; pass < 2; ++pass) {
    loss.backward({}, /*retain_graph=*/true);
    EXPECT_EQ(std::exchange(diary_.events, {}),
              (Events{"<a.B", "a.B>", "<b.B", "b.B>", "<a.B", "a.B>"}));
  }
}

TEST_F(Blocks, ABackwardPassEndsWithTheGradientOfItsInput) {
  load();
  const at::Tensor input = x_.clone().requires_grad_() * 2;
  input.register_hook([this](const at::Tensor&) { diary_.events.emplace_back("input"); });
  set_.all()[1].value.register_hook(
      [this](const at::Tensor&) { diary_.events.emplace_back("last weight"); });
  run(a_, input).main.sum().backward();
  EXPECT_EQ(diary_.events, (Events{"<a.F", "a.F+>", "<a.B", "last weight", "a.B>", "input"}));
}

TEST_F(Blocks, EveryKthIsRecomputedWithinItsBackwardPassAndKeepsNothing) {
  load();
  set_.block_set().recompute_every(2);
  const at::Tensor loss = run(c_, run(b_, run(a_, x_).main).main).main.sum();
  EXPECT_TRUE(a_.hidden_storage->expired());
  EXPECT_FALSE(b_.hidden_storage->expired());
  diary_.events.clear();
  loss.backward();
  EXPECT_EQ(diary_.events, (Events{"<c.B", "<c.R", "c.R>", "c.B>", "<b.B", "b.B>", "<a.B", "<a.R",
                                   "a.R>", "a.B>"}));
  EXPECT_TRUE(a_.hidden_storage->expired());
  EXPECT_EQ(std::pair(a_.begun, a_.finished), std::pair(2, 1));
}

TEST_F(Blocks, RecomputationAddsNothingToTheWorkThatIsCounted) {
  load();
  set_.block_set().recompute_every(1);
  const at::Tensor loss = run(a_, at::ones({2, 4})).main.sum();
  const std::int64_t counted = kernels::requested_flops();
  loss.backward();
  EXPECT_EQ(a_.begun, 2);
  EXPECT_EQ(kernels::requested_flops(), counted);
}

TEST_F(Blocks, RecomputationKeepsItsArgumentsAndCallsGradientHooksOnce) {
  load();
  const at::Tensor& weight = set_.all().front().value;
  int calls = 0;
  weight.register_hook([&](const at::Tensor&) { ++calls; });
  const auto gradient = [&](std::int64_t stride) {
    set_.block_set().recompute_every(stride);
    at::Tensor gain = at::full({4}, 3.0);
    const at::Tensor loss = run(a_, run(a_, x_, &gain).side, &gain).main.sum();
    gain = at::zeros({4});
    loss.backward();
    return std::exchange(weight.mutable_grad(), {});
  };
  EXPECT_TRUE(gradient(1).equal(gradient(0)));
  EXPECT_EQ(calls, 2);
}

class CountedProduct : public NamedBlock {
 public:
  using NamedBlock::NamedBlock;

  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const {
    const at::Tensor input = x.narrow(0, 0, rows).exp();
    const auto product = [&] {
      ++products;
      return input.detach() * 2;
    };
    return kernels::with_gradient_first(
        {rows, x.size(1)}, product, input,
        [](const at::Tensor& grad, const kernels::Tensors&) { return kernels::Tensors{grad * 2}; });
  }

  std::int64_t rows = 3;
  mutable int products = 0;
};

TEST_F(Blocks, TheLastProductIsNotRedoneAndABlockMustRepeatItself) {
  CountedProduct block(Scope(set_) / "product");
  set_.block_set().recompute_every(1);
  const at::Tensor x = x_.clone().requires_grad_();
  run_block(block, x).sum().backward();
  EXPECT_EQ(block.products, 1);
  EXPECT_TRUE(x.grad().equal(x_.exp() * 2));

  const at::Tensor loss = run_block(block, x).sum();
  block.rows = 2;
  EXPECT_THROW(loss.backward(), c10::Error);
  EXPECT_FALSE(is_recomputing());
}

}  // namespace
}  // namespace sinew::test
