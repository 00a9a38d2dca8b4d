# Diffusion Policy on PushT, in the shape of its paper and of LeRobot up to 0.4. LeRobot's present
# defaults are for real robots.
job_name: diffusion_pusht
dataset:
  repo_id: lerobot/pusht
policy:
  type: diffusion
  horizon: 16
  n_action_steps: 8
  crop_shape: [84, 84]
  use_group_norm: true
  pretrained_backbone_weights: null
steps: 200000
global_batch_size: 64
batch_size: 64
save_freq: 25000
env:
  type: pusht
env_eval_freq: 25000
eval:
  n_episodes: 50
