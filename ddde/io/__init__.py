"""Files and frames to Arrow batches and back, and folders of images."""
