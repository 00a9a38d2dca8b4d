# ACT on ALOHA's cube transfer, from 50 human demonstrations, with LeRobot's default model and rate.
job_name: act_aloha
dataset:
  repo_id: lerobot/aloha_sim_transfer_cube_human
policy:
  type: act
steps: 100000
global_batch_size: 8
batch_size: 8
save_freq: 20000
env:
  type: aloha
  task: AlohaTransferCube-v0
env_eval_freq: 20000
eval:
  n_episodes: 50
