# The S3 server that the tests start on loopback.
name: sinew-s3
channels:
  - conda-forge
dependencies:
  - minio-server=2025.01.20.14.49.07
