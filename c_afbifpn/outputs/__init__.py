"""Files and pictures of detections."""
