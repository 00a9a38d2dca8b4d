# The clients that `./run conformance` and `./run bench` compare Sinew's transfers with.
name: sinew-s3-clients
channels:
  - conda-forge
dependencies:
  - awscli=2.36.47
  - rclone=1.73.3
