//! S3, against MinIO.
