#include "eval/counting.h"
#include "eval/evaluate.h"
#include "formats/video.h"
#include "support/support.h"

namespace sinew {
namespace {

/// The steps that the frames of an episode of six steps show, at ten steps a second.
std::vector<int> filmed_steps(int video_fps) {
  const test::TemporaryFolder folder;
  test::Counting simulator;
  simulator.has_spectator = false;
  simulator.declared.tasks.front().max_steps = 6;
  simulator.declared.video_fps = video_fps;
  const EvalResults results = evaluate(
      simulator, nullptr, {.eval = {.n_episodes = 1}, .seed = 4, .videos_dir = folder.path()});
  std::vector<int> steps;
  for (const at::Tensor& frame : read_video(results.episodes.front().video).unbind()) {
    steps.push_back((frame.to(at::kFloat).mean() / 40).round().item<int>());
  }
  EXPECT_EQ(simulator.pictures_drawn, std::ssize(steps)) << "the other states are not drawn";
  return steps;
}

TEST(Filmer, KeepsRealTimeAtALowerFrameRate) {
  EXPECT_EQ(filmed_steps(6), (std::vector{0, 2, 4, 5}));
  EXPECT_EQ(filmed_steps(5), (std::vector{0, 2, 4, 6}));
  EXPECT_EQ(filmed_steps(60), (std::vector{0, 1, 2, 3, 4, 5, 6}));
}

TEST(Filmer, FollowsAPolicyOfCheapCallsAsItDoesAnyOther) {
  const test::ScopedThreads threads(3);
  const test::TemporaryFolder folder;
  const test::Counting simulator;
  test::CountingPolicy policy;
  policy.noise = 1;
  policy.declared.chunk_size = policy.declared.n_action_steps = 1;
  const EvalResults usual = evaluate(simulator, &policy, {.eval = {.n_episodes = 100}});
  EXPECT_EQ(policy.batch_sizes.front(), 8);

  policy.declared.inputs = {{.name = kState, .shape = {1}}};
  policy.batch_sizes.clear();
  const EvalResults cheap =
      evaluate(simulator, &policy, {.eval = {.n_episodes = 100}, .videos_dir = folder.path()});
  EXPECT_EQ(policy.batch_sizes.front(), 64);
  ASSERT_EQ(cheap.episodes.size(), 100);
  for (std::size_t i = 0; i < cheap.episodes.size(); ++i) {
    EXPECT_EQ(cheap.episodes[i].sum_reward, usual.episodes[i].sum_reward);
  }
  EXPECT_EQ(read_video(cheap.episodes[9].video).size(0), cheap.episodes[9].steps + 1);
}

}  // namespace
}  // namespace sinew
