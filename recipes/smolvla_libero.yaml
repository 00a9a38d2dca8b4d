# SmolVLA on the four LIBERO suites: a new expert on the frozen SmolVLM2, with the steps and the batch
# of the SmolVLA paper.
job_name: smolvla_libero
dataset:
  repo_id: HuggingFaceVLA/libero
policy:
  type: smolvla
  load_vlm_weights: true
  n_action_steps: 10
steps: 100000
global_batch_size: 64
batch_size: 64
save_freq: 20000
env:
  type: libero
  task: libero_spatial,libero_object,libero_goal,libero_10
env_eval_freq: 20000
eval:
  n_episodes: 10
