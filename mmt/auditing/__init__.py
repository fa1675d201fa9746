"""Running a system that was not trained here with the right images, wrong ones and none."""
