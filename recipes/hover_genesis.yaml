# The settings of Genesis's hover example: 247 M steps. `sinew train --algorithm=ppo --env.type=hover`
# with no recipe flies after a fifteenth of that. See docs/ppo.md.
algorithm: ppo
job_name: hover_genesis
seed: 1
steps: 301
log_freq: 1
save_freq: 100
env:
  type: hover
policy:
  type: mlp
  actor_hidden_dims: [128, 128]
  critic_hidden_dims: [128, 128]
  activation: tanh
  init_std: 1.0
  std_type: scalar
  obs_normalization: false
  actor_output_gain: 1.0
  critic_output_gain: 1.0
ppo:
  num_envs: 8192
  num_steps_per_env: 100
  num_learning_epochs: 5
  num_mini_batches: 4
  gamma: 0.99
  lam: 0.95
  reward_scale: 1.0
  clip_param: 0.2
  use_clipped_value_loss: true
  value_loss_coef: 1.0
  entropy_coef: 0.004
  learning_rate: 0.0003
  schedule: adaptive
  desired_kl: 0.01
  max_grad_norm: 1.0
