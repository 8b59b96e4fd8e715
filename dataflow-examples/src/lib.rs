//! Runnable pipelines.
