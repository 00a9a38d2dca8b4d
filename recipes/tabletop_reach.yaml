# PPO on an arm: reach for a cube, from the hand's state and the cube's place. See docs/ppo.md.
algorithm: ppo
job_name: tabletop_reach
steps: 40
env:
  type: tabletop
  task: reach
  obs_type: environment_state_agent_pos
policy:
  type: mlp
  init_std: 0.5
ppo:
  num_envs: 16
  num_steps_per_env: 64
  num_learning_epochs: 8
  num_mini_batches: 4
  gamma: 0.9
  lam: 0.8
  reward_scale: 1.0
