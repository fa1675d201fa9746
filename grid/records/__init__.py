"""What a launch leaves in the results folder, so that its report can be made again anywhere."""
